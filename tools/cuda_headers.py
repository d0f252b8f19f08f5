"""Find the CUDA headers that the build needs, and fetch missing ones from NVIDIA's PyPI packages.

Each argument is "auto" (the installed toolkit, or the newest known major without one), a major
such as "12", or an include folder. Prints one line a major, newest first: its folders, joined by ":".
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# For each major: a header that the build needs, and the package that holds it.
PACKAGES = {
    13: {
        "cuda.h": "nvidia-cuda-runtime==13.0.*",
        "crt/host_defines.h": "nvidia-cuda-crt==13.0.*",
        "nvml.h": "nvidia-nvml-dev==13.0.*",
        "cublas_v2.h": "nvidia-cublas==13.1.*",
        "curand.h": "nvidia-curand==10.4.0.*",
    },
    12: {
        "cuda.h": "nvidia-cuda-runtime-cu12==12.9.*",
        "crt/host_defines.h": "nvidia-cuda-nvcc-cu12==12.9.*",
        "nvml.h": "nvidia-nvml-dev-cu12==12.9.*",
        "cublas_v2.h": "nvidia-cublas-cu12==12.9.*",
        "curand.h": "nvidia-curand-cu12==10.3.*",
    },
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpushim"


def major_of(folder: Path) -> int | None:
    header = folder / "cuda.h"
    found = header.is_file() and re.search(r"#define CUDA_VERSION (\d+)", header.read_text(errors="replace"))
    return int(found[1]) // 1000 if found else None


def toolkit() -> Path | None:
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    folders = (Path(home) / "include" for home in homes if home)
    return next((folder for folder in folders if major_of(folder) in PACKAGES), None)


def fetch(package: str, download: bool) -> Path:
    """Return a folder with the package's headers, downloading them once."""
    folder = CACHE / re.sub(r"[^\w.]+", "-", package).strip("-.")
    if folder.is_dir():
        return folder
    if not download:
        sys.exit(f"the headers of {package} are missing, and downloads are off")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
        if subprocess.run([*pip, "-d", scratch, package], stdout=sys.stderr, check=False).returncode:
            sys.exit(f"pip could not download {package}")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(scratch, [name for name in wheel.namelist() if "/include/" in name])
        next(Path(scratch).glob("nvidia/*/include")).rename(folder)
    return folder


def locate(wanted: str) -> tuple[int, list[Path]]:
    installed = toolkit()
    if wanted.isdigit():
        return int(wanted), [installed] if installed and major_of(installed) == int(wanted) else []
    folder = installed if wanted == "auto" else Path(wanted).resolve()
    if folder is None:
        return max(PACKAGES), []
    return major_of(folder) or sys.exit(f"{folder} holds no cuda.h"), [folder]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--download", choices=["true", "false"], default="true")
    parser.add_argument("wanted", nargs="+")
    arguments = parser.parse_args()
    majors = dict(map(locate, reversed(arguments.wanted)))
    for major, folders in sorted(majors.items(), reverse=True):
        if major not in PACKAGES:
            sys.exit(f"CUDA {major} is not supported; use one of {sorted(PACKAGES)}")
        for header, package in PACKAGES[major].items():
            if not any((folder / header).is_file() for folder in folders):
                folders.append(fetch(package, arguments.download == "true"))
        print(":".join(map(str, folders)))


if __name__ == "__main__":
    main()
