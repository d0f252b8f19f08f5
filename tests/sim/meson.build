sim_machine = declare_dependency(
  link_with: static_library('machine', 'machine.c', 'processes.c', include_directories: root),
  include_directories: root,
  dependencies: [cuda_headers, glibc],
)
sim_headers = declare_dependency(include_directories: [root, '.'], dependencies: [cuda_headers, glibc])

sim_nvml = declare_dependency(
  link_with: shared_library(
    'nvidia-ml',
    'nvml.c',
    'nvml_counters.c',
    soversion: '1',
    dependencies: [sim_machine, common],
    link_args: '-Wl,-Bsymbolic',
  ),
  dependencies: sim_headers,
)

preloads = [shared_module('dawdle', 'dawdle.c', include_directories: root, dependencies: glibc)]

# The thread sanitizer would take its clock for a lock between all threads, and miss their races.
foreach name, more : {'steady': [], 'watched': 'turns.c'}
  preloads += shared_module(name, 'steady.c', more, c_args: '-fno-sanitize=all', include_directories: root)
endforeach

per_thread = '-DCUDA_API_PER_THREAD_DEFAULT_STREAM'

driver_twice = files('driver/ordered.c', 'driver/transfer.c')
sim_driver_library = shared_library(
  'cuda',
  driver_twice,
  'driver/busy.c',
  'driver/capture.c',
  'driver/connection.c',
  'driver/context.c',
  'driver/device.c',
  'driver/graph.c',
  'driver/graph_run.c',
  'driver/green.c',
  'driver/init.c',
  'driver/ipc.c',
  'driver/kernel.c',
  'driver/mapping.c',
  'driver/memory.c',
  'driver/module.c',
  'driver/newer.c',
  'driver/object.c',
  'driver/rare.c',
  'driver/stream.c',
  'driver/timeline.c',
  'driver/tool.c',
  soversion: '1',
  c_args: '-fno-strict-aliasing',
  link_depends: preloads, # so that they are built for every test
  dependencies: [sim_machine, common],
  link_whole: static_library('cuda_per_thread', driver_twice, c_args: per_thread, dependencies: sim_headers),
  # cuGetProcAddress counts the exports through the System V hash table.
  link_args: ['-Wl,-Bsymbolic', '-Wl,--hash-style=both', '-Wl,-z,nodelete'],
)
sim_driver = declare_dependency(link_with: sim_driver_library, dependencies: sim_headers)

# Like NVIDIA's libraries, these export each symbol under a version that is their soname.
nvidia_link_args = ['-Wl,-Bsymbolic', '-Wl,--default-symver', '-Wl,-z,nodelete']
runtime_twice = files('runtime/ordered.c')
runtime_sources = [runtime_twice, files('runtime/calls.c', 'runtime/core.c')]

sim_runtimes = {}
foreach header_set : cuda_header_sets
  flags = []
  foreach folder : header_set.split(':')
    flags += '-isystem' + folder
  endforeach
  major = cc.get_define('CUDA_VERSION', prefix: '#include <cuda.h>', args: flags).substring(0, 2)
  headers = declare_dependency(compile_args: flags, include_directories: [root, '.'], dependencies: glibc)
  is_newest = header_set == cuda_header_sets[0]
  library = shared_library(
    # Two targets cannot share a name, so the file's name is cut in a different place for each.
    is_newest ? 'cudart' : 'udart',
    runtime_sources,
    name_prefix: is_newest ? 'lib' : 'libc',
    name_suffix: 'so.' + major,
    dependencies: headers,
    link_whole: static_library('cudart_per_thread' + major, runtime_twice, c_args: per_thread, dependencies: headers),
    link_args: nvidia_link_args,
  )
  sim_runtimes += {major: declare_dependency(link_with: library, dependencies: headers)}
  if is_newest
    sim_major = major
  endif
endforeach
sim_runtime = sim_runtimes[sim_major]

# What nvcc links by default: no symbol of it is exported.
sim_runtime_static = declare_dependency(
  link_with: [
    static_library('cudart_static_per_thread', runtime_twice, c_args: ['-DRUNTIME_STATIC', per_thread], dependencies: sim_headers),
    static_library('cudart_static', runtime_sources, c_args: '-DRUNTIME_STATIC', dependencies: sim_headers),
  ],
  dependencies: sim_headers,
)

nvidia_library = {'dependencies': sim_runtime_static, 'link_args': nvidia_link_args}
sim_cublas = declare_dependency(
  link_with: shared_library('cublas', 'blas.c', 'blas_gemms.c', soversion: sim_major, kwargs: nvidia_library),
  dependencies: sim_headers,
)
sim_curand = declare_dependency(
  link_with: shared_library('curand', 'rand.c', soversion: '10', kwargs: nvidia_library),
  dependencies: sim_headers,
)

sim_cupti = shared_library(
  'cupti',
  'cupti.c',
  soversion: sim_major,
  dependencies: [sim_driver, sim_machine, common],
  link_args: nvidia_link_args,
)

# Those whose headers a toolkit may lack: the source, the header, and the macro that gives the soname's number.
sim_optional = {}
foreach name, about : {
  'cublasLt': ['blas_lt.c', 'cublasLt.h', 'CUBLAS_VER_MAJOR'],
  'cudnn': ['dnn.c', 'cudnn.h', 'CUDNN_MAJOR'],
  'cusolver': ['solver.c', 'cusolverDn.h', 'CUSOLVER_VER_MAJOR'],
  'nccl': ['collectives.c', 'nccl.h', 'NCCL_MAJOR'],
}
  if cc.check_header(about[1], dependencies: cuda_headers)
    number = cc.get_define(about[2], prefix: '#include <@0@>'.format(about[1]), dependencies: cuda_headers)
    library = shared_library(
      name,
      about[0],
      soversion: number,
      dependencies: sim_runtime_static,
      link_args: name == 'nccl' ? '-Wl,-Bsymbolic' : nvidia_link_args,
    )
    sim_optional += {name: declare_dependency(link_with: library)}
  endif
endforeach

foreach name : ['driver', 'threads']
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, sim_driver, sim_nvml, sim_runtime]),
    env: {'CUDA_VISIBLE_DEVICES': '0', 'LD_LIBRARY_PATH': meson.current_build_dir()},
    depends: sim_driver_library,
    suite: ['sim', 'stress'],
  )
endforeach
test(
  'counters',
  executable('test_counters', 'test_counters.c', dependencies: [cmocka, common, sim_driver, sim_nvml]),
  env: {'LD_LIBRARY_PATH': meson.current_build_dir()},
  suite: ['sim', 'stress'],
)
test('visible', python, args: files('test_visible.py'), env: test_environment, depends: sim_driver_library, suite: 'sim')
