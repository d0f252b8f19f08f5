# What the library needs at exit: the model, text and JSON.
report_sources = files(
  '../command.c',
  '../profile.c',
  '../schema.c',
  'demangle.c',
  'file.c',
  'json.c',
  'output.c',
  'report.c',
  'shorten.c',
  'table.c',
  'text.c',
)
report_dependencies = [
  cc.find_library('iberty', static: true, has_headers: 'libiberty/demangle.h'),
  declare_dependency(link_args: '-Wl,--exclude-libs,libiberty.a'),
]

# What only the command needs: reading JSON, and the other formats. Use it together with `profiler`.
json_c = dependency('json-c')
report_formats = declare_dependency(
  sources: files('formats.c', 'load.c'),
  dependencies: json_c,
)
