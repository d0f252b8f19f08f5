play_builds = {
  'play': [sim_runtime, []],
  'play_static': [sim_runtime_static, []],
  'play_per_thread': [sim_runtime, per_thread],
}
dependent = shared_library('dependent', 'dependent.c', dependencies: sim_driver)
preload_programs = []
foreach name : ['crowd', 'routes']
  preload_programs += executable(
    name,
    name + '.c',
    link_with: dependent,
    dependencies: [sim_driver, dependency('threads')],
  )
endforeach
foreach name : ['uneven', 'waits']
  preload_programs += executable(name, name + '.c', dependencies: [sim_runtime, sim_driver, sim_cublas])
endforeach
foreach name, build : play_builds
  preload_programs += executable(name, 'play.c', c_args: build[1], dependencies: [build[0], sim_cublas])
endforeach

foreach name : ['busy', 'busy_without_card', 'counting', 'harm', 'short_path', 'timing']
  test(
    name,
    python,
    args: files('test_' + name + '.py'),
    env: test_environment,
    depends: [shim, cli, preload_programs],
    suite: 'preload',
    timeout: 300,
  )
endforeach
