hook_cost = executable('hook_cost', 'hook_cost.c', dependencies: [sim_driver, sim_runtime, sim_cublas])
shared_module('inside', 'inside.c', dependencies: cc.find_library('rt'), include_directories: root)
if get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
  test(
    'instructions',
    python,
    args: files('test_instructions.py'),
    env: test_environment,
    depends: [cli, shim, hook_cost, sim_cupti],
    suite: 'bench',
    timeout: 300,
  )
endif
