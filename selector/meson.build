selector = declare_dependency(
  link_with: static_library(
    'selector',
    files(
      'gpu.c',
      'inventory.c',
      'ranking.c',
      'selector.c',
      'visible.c',
    ),
    dependencies: [common, cuda_headers],
  ),
  dependencies: common,
)
