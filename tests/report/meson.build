deliver = executable('deliver', 'deliver.c', dependencies: [report_formats, profiler])
