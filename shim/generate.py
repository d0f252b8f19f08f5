"""Generate the wrappers from the installed CUDA headers.

list SET...              prints "unit set" for each library version that the header sets describe
wrappers UNIT SET OUT    writes one unit's C file, one line a function
index C MAP UNIT...      writes the list of all units, and the linker's version script

A SET is a list of include folders joined by ":". A UNIT is "name:version".
"""

import argparse
import functools
import re
import subprocess
import sys
import zlib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from prototypes import Prototype, enumerators, parameter_of, parse

# glibc binds an unversioned reference to a library's first version even if that is hidden, while dlsym
# never finds a hidden one. So linked programs reach us, and a probe for CUDA still finds none.
UNVERSIONED = "GPUSHIM_LINKED"
# A second copy of the driver's wrappers, which dlsym and cuGetProcAddress hand out.
BY_POINTER = "GPUSHIM_POINTER"


@dataclass(frozen=True)
class Library:
    name: str
    functions: str  # a pattern
    headers: str
    status: str  # the type of its results
    version: str  # its symbol version, where {MACRO} is a macro's value, in thousands if it has four digits
    flags: tuple[str, ...] = ("",)  # the headers are read once with each
    extra: str = ""  # exports that no C header declares
    counted: bool = True
    pending: str = ""  # the result that means "not yet", which is no error
    in_toolkit: bool = True


# A green context can begin and end a primary one, so a build from headers before CUDA 12.4 must see it too.
DRIVER_EXTRA = (
    "CUresult cuProfilerStart(void); CUresult cuProfilerStop(void); CUresult cuGreenCtxDestroy(void *hCtx);"
    "CUresult cuGreenCtxCreate(void *phCtx, void *desc, CUdevice dev, unsigned int flags);"
)
# The first is a cudaKernel_t, which CUDA 12.0 lacks.
LAUNCH = "(void *kernel, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem, cudaStream_t stream);"
RUNTIME_EXTRA = (
    "cudaError_t cudaProfilerStart(void); cudaError_t cudaProfilerStop(void);"
    f"cudaError_t __cudaLaunchKernel{LAUNCH} cudaError_t __cudaLaunchKernel_ptsz{LAUNCH}"
)
# A profiler begins with one of these, and may end with the last.
CUPTI_EXTRA = """
    int cuptiActivityEnable(int kind); int cuptiActivityDisable(int kind);
    int cuptiSubscribe(void *subscriber, void *callback, void *userdata);
    int cuptiSubscribe_v2(void *subscriber, void *callback, void *userdata, void *pParams);
    int cuptiActivityRegisterCallbacks(void *requested, void *completed);
    int cuptiActivityRegisterTimestampCallback(void *funcTimestamp);
    int cuptiActivitySetAttribute(int attr, void *valueSize, void *value);
    int cuptiProfilerInitialize(void *pParams); int cuptiFinalize(void);
"""
# NCCL 2.32 gave each collective a twin with a last parameter for its settings. A wheel's NCCL is often newer
# than the header that the build finds.
NCCL_CONFIGURED = "nccl(All(Gather|Reduce|toAll)|Broadcast|Gather|Reduce|ReduceScatter|Scatter)"
INTERNAL = ("-D__CUDA_API_VERSION_INTERNAL",)
PER_THREAD = ("", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
OLD_NAMES = ("-DNVML_NO_UNVERSIONED_FUNC_DEFS",)

# The functions that frameworks call most have a short path (short_path.h). Getters neither queue work nor
# block, so once one has proved frequent, it stops passing through gpushim.
GETTERS = """
    cudaGetDevice cudaGetDeviceCount cudaGetLastError cudaPeekAtLastError cudaDeviceGetAttribute
    cudaStreamIsCapturing cudaStreamGetCaptureInfo cudaThreadExchangeStreamCaptureMode
    cuCtxGetCurrent cuCtxSetCurrent cuCtxGetDevice cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxGetState
    cuStreamGetCtx cuStreamIsCapturing cuStreamGetCaptureInfo cuThreadExchangeStreamCaptureMode
    cuGetErrorString cudnnSetStream cudnnGetStream cudnnBackendSetAttribute cudnnBackendGetAttribute
    cufftSetStream
    cudnnBackendCreateDescriptor cudnnBackendDestroyDescriptor
    cuOccupancyMaxActiveBlocks* cuKernelGetAttribute cuFuncGetAttribute cuTensorMapEncodeTiled
    cublasSetStream cublasGetMathMode cublasSetMathMode cublasSetPointerMode cublasSetWorkspace
    cublasLtMatmulDescCreate cublasLtMatmulDescDestroy cublasLtMatmulDesc[SG]etAttribute
    cublasLtMatmulPreferenceCreate cublasLtMatmulPreferenceDestroy cublasLtMatmulPreference[SG]etAttribute
    cublasLtMatrixLayoutCreate cublasLtMatrixLayoutDestroy cublasLtMatrixLayout[SG]etAttribute
"""
# These block only on a full queue. They are always counted, and a sample of them is timed.
COUNTED = """
    cudaLaunchKernel __cudaLaunchKernel cudaLaunchKernelExC cudaGraphLaunch cudaMemsetAsync
    cudaEventRecord* cudaEventQuery cudaStreamWaitEvent cudaFuncSetAttribute cudaGraphExecKernelNodeSetParams
    cublasLtMatmulAlgoGetHeuristic cudnnBackendFinalize cudnnBackendExecute cufftExec*
"""
# The same, and their numbers tell their size.
SIZED = "cublasSgemm cublasGemmEx cublasSgemmStridedBatched cublasGemmStridedBatchedEx"
# What the libraries' getters ask the driver, which must not pass for the program's own calls.
INNER_GETTERS = r"cu(Ctx|Stream|Device|GreenCtx)Get\w+|cuDriverGetVersion|cuPointerGetAttributes?"
# As COUNTED, but with hooks, and so without a short path.
HOOKED = (
    r"cublasLtMatmul|cuEventRecord\w*|cuStreamWaitEvent|cuLaunchHostFunc|cu(da)?GraphExec\w*NodeSetParams\w*"
)
# What else a small step calls. Their wrappers lie with those above, in few pages.
EACH_STEP = r"cu(da)?(Stream|Event|Ctx|Device)Synchronize|cu(da)?Mem(cpy|set)\w*Async|cuGraphLaunch"

SHORT = dict.fromkeys(GETTERS.split(), "getter") | dict.fromkeys(COUNTED.split(), "counted")
SHORT |= dict.fromkeys(SIZED.split(), "sized")
SHORT |= {"cuLaunchKernel": "launch", "cuLaunchKernelEx": "configured"}
# A program may reach the driver both by pointer and by linking, so each way has slots of its own.
SLOTS = [(pattern, False) for pattern in SHORT]
SLOTS += [(pattern, True) for pattern in SHORT if re.match("cu[A-Z]", pattern)]

# fmt: off
LIBRARIES = [
    Library("driver", r"cu(?!GetExportTable)[A-Z]\w+", "cuda.h", "CUresult", UNVERSIONED, INTERNAL,
            DRIVER_EXTRA, pending="CUDA_ERROR_NOT_READY"),
    Library("runtime", r"(__)?cuda(?!GetExportTable)[A-Z]\w+", "cuda_runtime_api.h", "cudaError_t",
            "libcudart.so.{CUDART_VERSION}", PER_THREAD, RUNTIME_EXTRA, pending="cudaErrorNotReady"),
    Library("cublas", r"cublas[A-Z]\w+", "cublas_v2.h cublasXt.h", "cublasStatus_t",
            "libcublas.so.{CUBLAS_VER_MAJOR}"),
    Library("cublaslt", r"cublasLt\w+", "cublasLt.h", "cublasStatus_t", "libcublasLt.so.{CUBLAS_VER_MAJOR}"),
    Library("curand", r"curand[A-Z]\w+", "curand.h", "curandStatus_t", "libcurand.so.{CURAND_VER_MAJOR}"),
    Library("cusolver", r"cusolver[A-Z]\w+", "cusolverDn.h cusolverSp.h cusolverRf.h", "cusolverStatus_t",
            "libcusolver.so.{CUSOLVER_VER_MAJOR}"),
    Library("cusparse", r"cusparse[A-Z]\w+", "cusparse.h", "cusparseStatus_t",
            "libcusparse.so.{CUSPARSE_VER_MAJOR}"),
    Library("cufft", r"cufft[A-Z]\w+", "cufftXt.h", "cufftResult", "libcufft.so.{CUFFT_VER_MAJOR}"),
    Library("cudnn", r"cudnn[A-Z]\w+", "cudnn.h", "cudnnStatus_t", "libcudnn.so.{CUDNN_MAJOR}",
            in_toolkit=False),
    Library("nccl", r"nccl[A-Z]\w+", "nccl.h", "ncclResult_t", UNVERSIONED, pending="ncclInProgress",
            in_toolkit=False),
    Library("nvrtc", r"nvrtc[A-Z]\w+", "cuda.h nvrtc.h", "nvrtcResult", "libnvrtc.so.{CUDA_VERSION}"),
    Library("nvml", r"nvml(?:Device|Gpm)\w+", "nvml.h", "nvmlReturn_t", UNVERSIONED, OLD_NAMES,
            counted=False),
    Library("cupti", r"cupti[A-Z]\w+", "cuda.h", "int", "libcupti.so.{CUDA_VERSION}", extra=CUPTI_EXTRA,
            counted=False),
]
# fmt: on
BY_NAME = {library.name: library for library in LIBRARIES}


def includes(library: Library) -> str:
    return "".join(f"#include <{header}>\n" for header in library.headers.split())


def preprocess(compiler: list[str], library: Library, header_set: str, flag: str) -> str | None:
    folders = [f"-isystem{folder}" for folder in header_set.split(":")]
    command = [*compiler, "-E", "-P", "-xc", "-", *folders, *flag.split()]
    done = subprocess.run(command, input=includes(library), capture_output=True, text=True, check=False)
    return None if done.returncode else done.stdout


def version_in(library: Library, macros: str) -> str:
    def value(macro: re.Match[str]) -> str:
        number = re.findall(rf"#define {macro[1]} +(\d+)", macros)[0]
        return str(number[:-3] or number)

    return re.sub(r"\{(\w+)\}", value, library.version)


def list_units(compiler: list[str], header_sets: list[str], wanted: list[str]) -> None:
    """A version that several sets describe comes from the newest."""
    units: dict[str, str] = {}
    for header_set in header_sets:
        for library in LIBRARIES:
            optional = library.counted and library.name != "driver"
            if optional and wanted and library.name not in wanted:
                continue
            # Part of another toolkit on the compiler's own path would not fit with this one's headers.
            last = library.headers.split()[-1]
            own = any(Path(folder, last).is_file() for folder in header_set.split(":"))
            if library.in_toolkit and not own:
                continue
            if macros := preprocess(compiler, library, header_set, "-dM"):
                units.setdefault(f"{library.name}:{version_in(library, macros)}", header_set)
            elif own and (library.name in wanted or library.name in ("driver", "runtime")):
                sys.exit(f"{last} is in {header_set}, but the compiler cannot read it")
    units[f"driver:{BY_POINTER}"] = header_sets[0]
    print("\n".join(f"{unit} {header_sets.index(header_set)}" for unit, header_set in units.items()))


def identifier(unit: str) -> str:
    return "library_" + re.sub(r"\W", "_", unit)


def source_name(library: Library, symbol: str) -> str:
    """Macros add these suffixes. Others, as in cudnnSetRNNDescriptor_v8, are written out."""
    suffix = r"_v\d+" if library.name in ("driver", "runtime") else r"_v2(?=$|_64)"
    return re.sub(rf"^__|_pt(sz|ds)$|{suffix}", "", symbol)


def short_path_of(library: Library, version: str, function: Prototype) -> tuple[str, int] | None:
    """Its kind and its slot."""
    name = "__" * function.name.startswith("__") + source_name(library, function.name)
    for slot, (pattern, by_pointer) in enumerate(SLOTS):
        if fnmatchcase(name, pattern) and by_pointer == (version == BY_POINTER):
            return SHORT[pattern], slot
    return None


def hash_of_numbers(function: Prototype) -> str:
    numbers = [each.variable for each in function.parameters if each.tagged_names()[0][0] in "iu"]
    return functools.reduce(lambda text, name: f"table_mix({text}, WORD({name}))", numbers, "0")


def wrapper_line(library: Library, version: str, index: int, function: Prototype) -> str:
    form = {library.status: "STATUS(", "void": "VOID("}.get(function.result, "VALUE(")
    if short := short_path_of(library, version, function):
        kind, slot = short
        size = hash_of_numbers(function) if kind == "sized" else "0"
        form = f"GETTER({slot}, " if kind == "getter" else f"SHORT({kind}, {slot}, {size}, "
    hot = "HOT " * bool(short or re.fullmatch(f"{HOOKED}|{EACH_STEP}", source_name(library, function.name)))
    declarations = ", ".join(parameter.declaration for parameter in function.parameters) or "void"
    names = ", ".join(parameter.variable for parameter in function.parameters)
    words = "".join(f", {word}" for parameter in function.parameters for word in parameter.words())
    return (
        f'WRAP_{form}{hot}EXPORT, {index}, "{function.name}@{version}", {function.result}, '
        f"({declarations}), ({names}), 0{words})"
    )


def description(library: Library, version: str, function: Prototype) -> str:
    """Symbol, source name, flags and parameters, as library.h reads them."""
    legacy = any(re.search(r"_v1\b", parameter.declaration) for parameter in function.parameters)
    flags = "s" * (function.result == library.status) + "l" * legacy
    name, short = source_name(library, function.name), short_path_of(library, version, function)
    is_getter = (short and short[0] == "getter") or re.fullmatch(INNER_GETTERS, name)
    flags += "g" * bool(is_getter) + "n" * bool(short or re.fullmatch(HOOKED, name))
    if short:
        flags += "k" * (short[0] in ("launch", "configured")) + "z" * (short[0] == "sized") + f"#{short[1]}"
    parameters = " ".join(each for parameter in function.parameters for each in parameter.tagged_names())
    return "\0".join([function.name, name, flags, parameters, ""])


def half_twins(function: Prototype) -> list[Prototype]:
    """cuBLAS declares its 16-bit functions for C++ alone. Only what they point to differs from float's."""
    found = re.fullmatch(r"cublasS(gemm(?:_v2)?|gem[mv](?:Strided)?Batched)(_64)?", function.name)
    if not found:
        return []
    tail = found[1].removesuffix("_v2") + (found[2] or "")
    types = ["HSH", "HSS", "TST", "TSS"] if "gemv" in tail else ["H"]
    return [replace(function, name=f"cublas{each}{tail}") for each in types]


def configured_twins(function: Prototype) -> list[Prototype]:
    if not re.fullmatch(NCCL_CONFIGURED, function.name):
        return []
    config = parameter_of("const void *config", len(function.parameters), {})
    return [replace(function, name=f"{function.name}Config", parameters=[*function.parameters, config])]


def write_wrappers(compiler: list[str], unit: str, header_set: str, output: Path) -> None:
    name, version = unit.split(":")
    library = BY_NAME[name]
    texts = [f"{preprocess(compiler, library, header_set, flag)}{library.extra}" for flag in library.flags]
    found = {each.name: each for text in texts for each in parse(text, library.functions)}
    found |= {twin.name: twin for function in found.values() for twin in half_twins(function)}
    found = {twin.name: twin for each in found.values() for twin in configured_twins(each)} | found
    functions = [found[symbol] for symbol in sorted(found)]
    descriptions = [description(library, version, function) for function in functions]
    offsets = [sum(map(len, descriptions[:index])) for index in range(len(functions))]
    statuses = enumerators(texts[0], library.status)
    defines = [f"#define {flag[2:]}" for flag in library.flags[:1] if flag]
    lines = [
        "/* Generated by shim/generate.py. */",
        *defines,
        f"#define BY_POINTER {int(version == BY_POINTER)}",
        f'#define UNIT "{identifier(unit)}"',
        f"#define UNIT_KEY {zlib.crc32(unit.encode()) & ~1}U",
        includes(library) + '#include "shim/wrap.h"',
        "static const char texts[] =",
        *('    "' + text.replace("\0", r"\000") + '"' for text in descriptions),
        "    ;",
        f"static const uint32_t offsets[] = {{{', '.join(map(str, offsets))}}};",
        f"static const int status_values[] = {{{', '.join([*statuses, '0'])}}};",
        'static const char status_names[] = "' + "".join(rf"{status}\000" for status in statuses) + '";',
        f'LIBRARY({identifier(unit)}, .name = "{name}", .version = "{version}", '
        f".versioned = {int(version.startswith('lib'))}, .by_pointer = BY_POINTER, .key = UNIT_KEY, "
        f".is_driver = {int(name == 'driver')}, .counted = {int(library.counted)}, "
        f".pending = {library.pending or 0})",
        *(wrapper_line(library, version, index, function) for index, function in enumerate(functions)),
    ]
    output.write_text("\n".join(lines) + "\n")


def write_index(units: list[str], source: Path, script: Path) -> None:
    names = list(map(identifier, units))
    source.write_text(
        '/* Generated by shim/generate.py. */\n#include "shim/library.h"\n'
        f"extern struct library {', '.join(names)};\n"
        f"struct library *const libraries[] = {{{', '.join('&' + name for name in names)}, NULL}};\n"
    )
    others = sorted({unit.split(":")[1] for unit in units} - {UNVERSIONED})
    script.write_text(
        f"{UNVERSIONED} {{ local: wrap_*; }};\n" + "".join(f"{each} {{}};\n" for each in others)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", action="append", default=[], help="one word of the compiler's command")
    parser.add_argument("--only", default="", help="the libraries to list, joined by commas")
    parser.add_argument("verb", choices=["list", "wrappers", "index"])
    parser.add_argument("words", nargs="+")
    arguments = parser.parse_args()
    words = arguments.words
    if arguments.verb == "list":
        wanted = [name.strip().lower() for name in arguments.only.split(",") if name]
        if unknown := set(wanted) - set(BY_NAME):
            parser.error(f"unknown libraries {sorted(unknown)}; accepted: {', '.join(BY_NAME)}")
        list_units(arguments.compiler, words, wanted)
    elif arguments.verb == "wrappers":
        write_wrappers(arguments.compiler, words[0], words[1], Path(words[2]))
    else:
        write_index(words[2:], Path(words[0]), Path(words[1]))


if __name__ == "__main__":
    main()
