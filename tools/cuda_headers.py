"""Find the CUDA headers that the build needs, and fetch missing ones from NVIDIA's PyPI packages.

Each argument is "auto" (the installed toolkit, or the newest known major without one), a major
such as "12", a release such as "12.0", or an include folder. Prints one line a major, newest first: its
folders, joined by ":".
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

# The oldest and the newest release of each major. CI builds against each.
RELEASES = ("13.5", "13.0", "12.9", "12.0")
# The release that stands for a major. CUDA 13.0's libraries run on every driver for CUDA 13.
MAJORS = {13: "13.0", 12: "12.9"}
# A header, its package for each of MAJORS, and that package's version in each of RELEASES.
Packages = dict[str, tuple[tuple[str, str], tuple[str, ...]]]
NEEDED: Packages = {
    "cuda.h": (("cuda-runtime", "cuda-runtime-cu12"), RELEASES),
    "crt/host_defines.h": (("cuda-crt", "cuda-nvcc-cu12"), RELEASES),
    "nv/target": (("cuda-cccl", "cuda-cccl-cu12"), ("13.3", "13.0", "12.9", "12.0")),
    "nvml.h": (("nvml-dev", "nvml-dev-cu12"), RELEASES),
    "cupti_activity.h": (("cuda-cupti", "cuda-cupti-cu12"), RELEASES),
    "cublas_v2.h": (("cublas", "cublas-cu12"), ("13.11", "13.1", "12.9", "12.0")),
    "curand.h": (("curand", "curand-cu12"), ("10.4", "10.4.0", "10.3", "10.3.1")),
}
# These come only on request, because each package is large. A library's name starts its header's.
EXTRA: Packages = {
    "cusolverDn.h": (("cusolver", "cusolver-cu12"), ("12", "12.0", "11.7", "11.4.3")),
    "cusparse.h": (("cusparse", "cusparse-cu12"), ("12", "12.6", "12.5", "12.0.1")),
    "cufft.h": (("cufft", "cufft-cu12"), ("12", "12.0", "11.4", "11.0.1")),
    "cudnn.h": (("cudnn-cu13", "cudnn-cu12"), ("9",) * 4),
    "nccl.h": (("nccl-cu13", "nccl-cu12"), ("2",) * 4),
    "nvrtc.h": (("cuda-nvrtc", "cuda-nvrtc-cu12"), RELEASES),
}
# One set of wrappers serves these under every major, so only the newest needs their headers.
SAME_IN_ALL = ("cudnn.h", "nccl.h")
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


def package_of(header: str, release: str) -> str:
    names, versions = (NEEDED | EXTRA)[header]
    return f"nvidia-{names[list(MAJORS).index(int(float(release)))]}=={versions[RELEASES.index(release)]}.*"


def locate(wanted: str) -> tuple[str, list[Path]]:
    """The release that supplies what an argument lacks, and the local folders that hold the rest."""
    installed = toolkit()
    if wanted in RELEASES:
        return wanted, []
    if re.fullmatch(r"[\d.]*\d", wanted):
        major = int(wanted) if wanted.isdigit() else 0
        folders = [installed] if installed and major_of(installed) == major else []
    elif folder := installed if wanted == "auto" else Path(wanted).resolve():
        major, folders = major_of(folder) or sys.exit(f"{folder} holds no cuda.h"), [folder]
    else:
        major, folders = max(MAJORS), []
    if major not in MAJORS:
        sys.exit(
            f"CUDA {major or wanted} is not supported; use one of {', '.join([*map(str, MAJORS), *RELEASES])}"
        )
    return MAJORS[major], folders


def complete(release: str, folders: list[Path], headers: list[str], download: bool) -> list[Path]:
    beside = (folder.parent / "extras/CUPTI/include" for folder in folders)
    folders = [*folders, *filter(Path.is_dir, beside)]
    for header in headers:
        if not any((folder / header).is_file() for folder in folders):
            folders = [*folders, fetch(package_of(header, release), download)]
    return folders


def extras(names: str) -> list[str]:
    known = {re.split(r"[A-Z.]", header)[0]: header for header in EXTRA}
    wanted = set(names.lower().replace(",", " ").split())
    if unknown := wanted - {"all", *known}:
        sys.exit(f"cannot download '{min(unknown)}'; use all, or some of {', '.join(known)}")
    if "cusolver" in wanted:  # its headers include cuSPARSE's
        wanted.add("cusparse")
    return [header for name, header in known.items() if wanted & {"all", name}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--download", choices=["true", "false"], default="true")
    parser.add_argument("--extra", default="", help="further libraries, joined by commas")
    parser.add_argument("wanted", nargs="+")
    arguments = parser.parse_args()
    headers = [*NEEDED, *extras(arguments.extra)]
    majors = {int(float(found[0])): found for found in map(locate, reversed(arguments.wanted))}
    for release, folders in sorted(majors.values(), reverse=True):
        print(":".join(map(str, complete(release, folders, headers, arguments.download == "true"))))
        headers = [header for header in headers if header not in SAME_IN_ALL]


if __name__ == "__main__":
    main()
