if not cc.has_header('nvtx3/nvToolsExt.h', dependencies: cuda_headers)
  subdir_done()
endif
traced = executable('traced', 'traced.c', dependencies: [sim_runtime, sim_driver])
foreach name : ['timeline', 'exact', 'detaching', 'asking', 'harmless', 'ending']
  test(
    'trace_' + name,
    python,
    args: files('test_@0@.py'.format(name)),
    env: test_environment,
    depends: [cli, shim, traced, sim_cupti, lines_programs],
    suite: name in ['harmless', 'detaching'] ? ['trace', 'stress'] : 'trace',
    timeout: 300,
  )
endforeach
