launch = executable('launch', 'launch.c', dependencies: [sim_driver, sim_nvml])

test_view = executable('test_view', 'test_view.c', link_with: verbs, dependencies: [cmocka, cli_dependencies])
test('cli_view', test_view, suite: 'cli')
test_spending = executable('test_spending', 'test_spending.c', dependencies: [cmocka, cli_dependencies])
test('cli_spending', test_spending, suite: 'cli')

foreach name : ['diff', 'exporter', 'gather', 'manual', 'metrics', 'native', 'records', 'report', 'run', 'steps', 'top', 'usage']
  test(
    'cli_' + name,
    python,
    args: files('test_@0@.py'.format(name)),
    env: test_environment,
    depends: [cli, launch, manual, preload_programs, shim, sim_cupti, sim_driver_library, watched],
    suite: name == 'report' ? ['cli', 'stress'] : 'cli', # its inputs are read on several threads
    timeout: 180,
  )
endforeach
