generator = files('generate.py')
generate = [python, '-B', generator]
foreach word : cc.cmd_array()
  generate += '--compiler=' + word
endforeach

units = []
wrappers = []
foreach line : run_command(
  generate,
  '--only=' + ','.join(get_option('libraries')),
  'list',
  cuda_header_sets,
  check: true,
).stdout().strip().split('\n')
  unit = line.split()[0]
  header_set = cuda_header_sets[line.split()[1].to_int()]
  name = unit.underscorify()
  flags = ['-Wno-deprecated-declarations', '-g0']
  foreach folder : header_set.split(':')
    flags += '-isystem' + folder
  endforeach
  source = custom_target(
    output: name + '.c',
    command: [generate, 'wrappers', unit, header_set, '@OUTPUT@'],
    depend_files: 'prototypes.py',
  )
  # The wrappers only forward. Instrumenting thousands of them would slow the build and check nothing.
  wrappers += static_library(
    name,
    source,
    c_args: flags,
    include_directories: root,
    override_options: ['b_sanitize=none'],
  )
  units += unit
endforeach
summary('Wrapped', units)

index = custom_target(output: ['libraries.c', 'exports.map'], command: [generate, 'index', '@OUTPUT@', units])

shim_sources = files(
  'allocator.c',
  'apart.c',
  'api.c',
  'binding.c',
  'bypass.c',
  'call.c',
  'callers.c',
  'first_call.c',
  'hooks/context.c',
  'hooks/graphs.c',
  'hooks/handles.c',
  'hooks/limits.c',
  'hooks/memory.c',
  'hooks/nvml.c',
  'hooks/call_sizes.c',
  'hooks/collectives.c',
  'hooks/route.c',
  'hooks/start.c',
  'hooks/timing.c',
  'hooks/transfers.c',
  'hooks/waits.c',
  'hooks/work.c',
  'journal.c',
  'libc.c',
  'library.c',
  'loader.c',
  'modules.c',
  'nvtx.c',
  'owners.c',
  'pool.c',
  'shortage.c',
  'short_path.c',
  'process.c',
  'tracing.c',
  'unseen.c',
  'workers.c',
)
shim_objects = []
foreach each : wrappers
  shim_objects += each.extract_all_objects(recursive: false)
endforeach

shim = shared_library(
  'gpushim',
  shim_sources + index[0],
  objects: shim_objects,
  dependencies: [cuda_headers, profiler, selector],
  link_args: [
    '-static-libgcc', # for its unwinder
    '-Wl,--sort-section=alignment', # so that small variables share a few pages, apart from the arrays
    '-Wl,--entry=apart_main',
    '-Wl,--version-script=' + index[1].full_path(),
    '-Wl,--exclude-libs,ALL,--gc-sections,-Bsymbolic-functions,-z,nodelete',
  ],
  link_depends: index[1],
  install: true,
  install_dir: libdir,
)
