# LLVM is linked statically: the program is a third of the shared library's size and starts three times as fast.
llvm_config = find_program('llvm-config-22', 'llvm-config', version: '>=22')
llvm_components = [
  'x86codegen', 'aarch64codegen', 'nvptxcodegen', 'passes', 'linker', 'bitreader',
]
llvm_link_args = ['-L' + run_command(llvm_config, '--libdir', check: true).stdout().strip()]
llvm_link_args += run_command(llvm_config, '--link-static', '--libs', llvm_components, check: true).stdout().split()
llvm_link_args += ['-lstdc++', '-lz', '-lzstd', '-Wl,--gc-sections', '-Wl,--exclude-libs,ALL']
if cc.has_link_argument('-fuse-ld=lld')
  llvm_link_args += '-fuse-ld=lld'
endif
llvm = declare_dependency(
  compile_args: ['-isystem', run_command(llvm_config, '--includedir', check: true).stdout().strip()],
  link_args: llvm_link_args,
  dependencies: [libm, threads],
)

# The functions that arithmetic/library.c calls, cut out of libclc by their mangled names.
libclc = get_option('libclc')
library_symbols = []
foreach name : [
  'acos', 'acosh', 'asin', 'asinh', 'atanh', 'cbrt', 'cos', 'cosh', 'erf', 'exp', 'expm1', 'log', 'log1p',
  'sin', 'sinh', 'tan', 'tanh',
]
  foreach parameters : ['f', 'd', 'Dv8_f', 'Dv4_d']
    library_symbols += '_Z?' + name + parameters
  endforeach
endforeach
foreach name : ['atan2', 'pow']
  foreach parameters : ['ff', 'dd', 'Dv8_fS_', 'Dv4_dS_']
    library_symbols += '_Z?' + name + parameters
  endforeach
endforeach
library_bitcode = custom_target(
  output: 'library.bc',
  input: libclc,
  command: [
    run_command(llvm_config, '--bindir', check: true).stdout().strip() / 'opt',
    '-passes=internalize,globaldce',
    '-internalize-public-api-list=' + ','.join(library_symbols),
    '@INPUT@', '-o', '@OUTPUT@',
  ],
)

backend_sources = files(
  'arithmetic/convert.c',
  'arithmetic/elementwise.c',
  'arithmetic/floats.c',
  'arithmetic/functions.c',
  'arithmetic/integers.c',
  'arithmetic/library.c',
  'codegen.c',
  'control.c',
  'cpu/contract.c',
  'cpu/micro.c',
  'cpu/pack.c',
  'cpu/stream.c',
  'element.c',
  'executable/commands.c',
  'executable/executable.c',
  'executable/signature.c',
  'executable/writer.c',
  'indices.c',
  'inner.c',
  'kernel.c',
  'key.c',
  'llvm.c',
  'loop.c',
  'memo.c',
  'memory.c',
  'nvptx/assembly.c',
  'nvptx/combine.c',
  'nvptx/contract.c',
  'nvptx/drain.c',
  'nvptx/fill.c',
  'nvptx/fma.c',
  'nvptx/product.c',
  'nvptx/ring.c',
  'nvptx/rounds.c',
  'nvptx/softmax.c',
  'nvptx/split.c',
  'nvptx/stream.c',
  'nvptx/threads.c',
  'prefix.c',
  'processors.c',
  'rows/excerpts.c',
  'rows/maps.c',
  'rows/nest.c',
  'rows/prefetch.c',
  'rows/reduce.c',
  'scatter.c',
  'sort/cpu.c',
  'sort/merge.c',
  'sort/radix.c',
  'sort/select.c',
  'sort/sort.c',
  'stream.c',
  'values.c',
)
backend_library = static_library(
  'backend',
  [backend_sources, library_bitcode],
  c_args: '-DLIBRARY_BITCODE="@0@"'.format(library_bitcode.full_path()),
  dependencies: [ir, llvm.partial_dependency(compile_args: true)],
)
backend = declare_dependency(link_with: backend_library, dependencies: [ir, llvm])
