"""Print, one a line, the flags that build a program with cudart, cuBLAS and cuRAND for this machine's GPU.

They name the installed toolkit if the driver can run it, and otherwise NVIDIA's PyPI packages, which are
downloaded once. Prints nothing if there is no GPU with a driver for CUDA 12 or later.
"""

import ctypes

from cuda_headers import MAJORS, NEEDED, complete, fetch, locate, major_of, package_of, toolkit


def driver_major() -> int:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    return (
        0 if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000
    )


def flags(newest: int) -> list[str]:
    installed = toolkit()
    major = min(newest, (installed and major_of(installed)) or max(MAJORS))
    release, includes = locate(str(major))
    libraries = {
        "cuda.h": f"libcudart.so.{major}",
        "cublas_v2.h": f"libcublas.so.{major}",
        "curand.h": "libcurand.so.10",
    }
    headers = [header for header in NEEDED if header not in ("nvml.h", "cupti_activity.h")]
    result = [f"-I{folder}" for folder in complete(release, includes, headers, download=True)]
    for header, library in libraries.items():
        present = (path for folder in includes for path in folder.parent.glob(f"lib*/**/{library}"))
        path = next(present, None) or fetch(package_of(header, release), part="lib") / library
        result += [str(path), f"-Wl,-rpath,{path.parent}"]
    return result


if __name__ == "__main__" and (supported := driver_major()) >= min(MAJORS):
    print(*flags(supported), sep="\n")
