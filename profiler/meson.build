subdir('report')

profiler = declare_dependency(
  link_with: static_library(
    'profiler',
    files(
      'calls.c',
      'contexts.c',
      'driver.c',
      'estimator.c',
      'gate.c',
      'map.c',
      'reader.c',
      'reader_work.c',
      'record.c',
      'sampler.c',
      'shape.c',
      'stats.c',
      'store.c',
      'subjects.c',
      'timer.c',
      'work.c',
      'work_rows.c',
    ) + report_sources,
    dependencies: [common, cuda_headers, report_dependencies],
  ),
  dependencies: [common, report_dependencies],
)
