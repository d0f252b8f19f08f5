subdir('report')

profiler = declare_dependency(
  link_with: static_library(
    'profiler',
    files('map.c', 'stats.c', 'store.c') + report_sources,
    dependencies: [common, cuda_headers, report_dependencies],
  ),
  dependencies: [common, report_dependencies],
)
