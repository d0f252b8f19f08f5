launch = executable('launch', 'launch.c', dependencies: sim_driver)

foreach name : ['diff', 'exporter', 'manual', 'records', 'report', 'run', 'top']
  test(
    'cli_' + name,
    python,
    args: files('test_@0@.py'.format(name)),
    env: test_environment,
    depends: [cli, launch, manual, shim, sim_driver_library],
    suite: 'cli',
    timeout: 180,
  )
endforeach
