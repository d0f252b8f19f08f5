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

MAJORS = (13, 12)
# A header, and the package that holds it for each of MAJORS.
NEEDED = {
    "cuda.h": ("nvidia-cuda-runtime==13.0.*", "nvidia-cuda-runtime-cu12==12.9.*"),
    "crt/host_defines.h": ("nvidia-cuda-crt==13.0.*", "nvidia-cuda-nvcc-cu12==12.9.*"),
    "nv/target": ("nvidia-cuda-cccl==13.0.*", "nvidia-cuda-cccl-cu12==12.9.*"),
    "nvml.h": ("nvidia-nvml-dev==13.0.*", "nvidia-nvml-dev-cu12==12.9.*"),
    "cublas_v2.h": ("nvidia-cublas==13.1.*", "nvidia-cublas-cu12==12.9.*"),
    "curand.h": ("nvidia-curand==10.4.0.*", "nvidia-curand-cu12==10.3.*"),
}
# These come only on request, because each package is large. A library's name starts its header's.
EXTRA = {
    "cusolverDn.h": ("nvidia-cusolver==12.0.*", "nvidia-cusolver-cu12==11.7.*"),
    "cusparse.h": ("nvidia-cusparse==12.6.*", "nvidia-cusparse-cu12==12.5.*"),
    "cufft.h": ("nvidia-cufft==12.0.*", "nvidia-cufft-cu12==11.4.*"),
    "cudnn.h": ("nvidia-cudnn-cu13==9.*", "nvidia-cudnn-cu12==9.*"),
    "nccl.h": ("nvidia-nccl-cu13==2.*", "nvidia-nccl-cu12==2.*"),
    "nvrtc.h": ("nvidia-cuda-nvrtc==13.0.*", "nvidia-cuda-nvrtc-cu12==12.9.*"),
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpushim"


def major_of(folder: Path) -> int | None:
    header = folder / "cuda.h"
    found = header.is_file() and re.search(r"#define CUDA_VERSION (\d+)", header.read_text(errors="replace"))
    return int(found[1]) // 1000 if found else None


def toolkit() -> Path | None:
    """The installed toolkit's include folder."""
    nvcc = shutil.which("nvcc")
    homes = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1], "/usr/local/cuda"]
    folders = (Path(home) / "include" for home in homes if home)
    return next((folder for folder in folders if major_of(folder) in MAJORS), None)


def fetch(package: str, download: bool = True, part: str = "include") -> Path:
    """Return one folder of the package, downloading it once."""
    folder = CACHE / (
        re.sub(r"[^\w.]+", "-", package).strip("-.") + ("" if part == "include" else f"-{part}")
    )
    if folder.is_dir():
        return folder
    if not download:
        sys.exit(f"the headers of {package} are missing, and downloads are off")
    print(f"Downloading {package} into {CACHE}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [
            sys.executable,
            "-m",
            "pip",
            "download",
            "-q",
            "--no-cache-dir",
            "--no-deps",
            "--only-binary=:all:",
        ]
        if subprocess.run([*pip, "-d", scratch, package], stdout=sys.stderr, check=False).returncode:
            sys.exit(f"pip could not download {package}; offline, name folders of headers with -Dheaders")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(scratch, [name for name in wheel.namelist() if f"/{part}/" in name])
        try:
            next(Path(scratch).glob(f"nvidia/*/{part}")).rename(folder)
        except OSError:
            if not folder.is_dir():  # else another build got there first
                raise
    return folder


def locate(wanted: str) -> tuple[int, list[Path]]:
    """The major that an argument means, and the folders on this machine that hold it."""
    installed = toolkit()
    if wanted.isdigit():
        return int(wanted), [installed] if installed and major_of(installed) == int(wanted) else []
    folder = installed if wanted == "auto" else Path(wanted).resolve()
    if folder is None:
        return MAJORS[0], []
    return major_of(folder) or sys.exit(f"{folder} holds no cuda.h"), [folder]


def complete(
    major: int, folders: list[Path], headers: dict[str, tuple[str, str]], download: bool
) -> list[Path]:
    if major not in MAJORS:
        sys.exit(f"CUDA {major} is not supported; use one of {sorted(MAJORS)}")
    for header, packages in headers.items():
        if not any((folder / header).is_file() for folder in folders):
            folders = [*folders, fetch(packages[MAJORS.index(major)], download)]
    return folders


def extras(names: str) -> dict[str, tuple[str, str]]:
    known = {re.split(r"[A-Z.]", header)[0]: header for header in EXTRA}
    wanted = set(names.lower().replace(",", " ").split())
    if unknown := wanted - {"all", *known}:
        sys.exit(f"cannot download '{min(unknown)}'; use all, or some of {', '.join(known)}")
    if "cusolver" in wanted:  # its headers include cuSPARSE's
        wanted.add("cusparse")
    return {header: EXTRA[header] for name, header in known.items() if wanted & {"all", name}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--download", choices=["true", "false"], default="true")
    parser.add_argument("--extra", default="", help="further libraries, joined by commas")
    parser.add_argument("wanted", nargs="+")
    arguments = parser.parse_args()
    headers = NEEDED | extras(arguments.extra)
    majors = dict(map(locate, reversed(arguments.wanted)))
    for major, folders in sorted(majors.items(), reverse=True):
        print(":".join(map(str, complete(major, folders, headers, arguments.download == "true"))))


if __name__ == "__main__":
    main()
