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
