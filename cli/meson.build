cli_sources = files(
  'main.c',
)
cli = executable('gpushim', cli_sources, dependencies: [selector, profiler], install: true)
