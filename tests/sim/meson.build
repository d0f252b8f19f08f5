sim_machine = declare_dependency(
  link_with: static_library('machine', 'machine.c', 'processes.c', include_directories: root),
  include_directories: root,
  dependencies: [cuda_headers, glibc],
)
sim_headers = declare_dependency(include_directories: [root, '.'], dependencies: [cuda_headers, glibc])

sim_nvml = declare_dependency(
  link_with: shared_library('nvidia-ml', 'nvml.c', soversion: '1', dependencies: sim_machine, link_args: '-Wl,-Bsymbolic'),
  dependencies: sim_headers,
)

per_thread = '-DCUDA_API_PER_THREAD_DEFAULT_STREAM'

driver_twice = files('driver/ordered.c', 'driver/transfer.c')
sim_driver_library = shared_library(
  'cuda',
  driver_twice,
  'driver/capture.c',
  'driver/context.c',
  'driver/device.c',
  'driver/init.c',
  'driver/kernel.c',
  'driver/memory.c',
  'driver/module.c',
  'driver/object.c',
  'driver/stream.c',
  'driver/timeline.c',
  soversion: '1',
  c_args: '-fno-strict-aliasing',
  dependencies: [sim_machine, common],
  link_whole: static_library('cuda_per_thread', driver_twice, c_args: per_thread, dependencies: sim_headers),
  # cuGetProcAddress counts the exports through the System V hash table.
  link_args: ['-Wl,-Bsymbolic', '-Wl,--hash-style=both', '-Wl,-z,nodelete'],
)
sim_driver = declare_dependency(link_with: sim_driver_library, dependencies: sim_headers)
