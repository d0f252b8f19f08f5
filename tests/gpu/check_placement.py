"""Checks selection on a machine with one real, idle GPU. Usage: check_placement.py BUILD [nvml]

Needs shim/libgpushim.so, cli/gpushim and tests/placement/choosing from the build,
nvcc, nvidia-smi, PyTorch, pynvml and JAX. With "nvml", it checks only the hooks on NVML and on CUDA IPC,
for which libgpushim.so, gcc, nvidia-smi, PyTorch and pynvml (the package nvidia-ml-py) are enough.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(sys.argv[1]).resolve()
FOLDER = tempfile.TemporaryDirectory()
BASE = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"} | {
    "GPUSHIM_DIR": FOLDER.name,
    "GPUSHIM_OUTPUT": "none",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
SHIM = {"LD_PRELOAD": str(BUILD / "shim/libgpushim.so")}
TIMEOUT_S = 45

# Each program loads its libraries, waits for a line, and prints its answer and the C library's variable.
FRAME = """
import ctypes, sys
{}
sys.stdin.readline()
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
print({}, libc.getenv(b"CUDA_VISIBLE_DEVICES"), flush=True)
"""
DRIVER = FRAME.format("cuda = ctypes.CDLL('libcuda.so.1')", "cuda.cuInit(0)")
HOLDER = DRIVER + "sys.stdin.readline()"
TORCH = FRAME.format("import torch", "torch.ones(4).cuda().sum().item() == 4 * torch.cuda.device_count()")
JAX = FRAME.format("import jax", "jax.numpy.ones(4).sum().item() == 4 * len(jax.devices('gpu'))")
# Holds a GiB with the driver alone, and says so.
MEMORY = (
    DRIVER.replace("sys.stdin.readline()", "")
    + """
context, memory = ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
print(cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1 << 30)), flush=True)
sys.stdin.readline()
"""
)
STATIC = "#include <cstdlib>\nint main(int, char **argv) { return cudaSetDevice(atoi(argv[1])); }\n"
# Asks NVML before and after CUDA starts, in the ways that PyTorch, vLLM and Ray do.
NVML = """
import ctypes, json, subprocess, pynvml, torch
pynvml.nvmlInit()
early = pynvml.nvmlDeviceGetHandleByIndex(0)
uuid, count = pynvml.nvmlDeviceGetUUID(early), torch.cuda.device_count()
model = [pynvml.nvmlDeviceGetName(early), *pynvml.nvmlDeviceGetCudaComputeCapability(early)]
torch.ones(4, device="cuda").sum().item()
before = pynvml.nvmlDeviceGetMemoryInfo(early).used
held = torch.empty(4 << 30, dtype=torch.uint8, device="cuda")
bus = pynvml.nvmlDeviceGetPciInfo(early).busId
handles = [early, pynvml.nvmlDeviceGetHandleByIndex(0), pynvml.nvmlDeviceGetHandleByUUID(uuid)]
handles.append(pynvml.nvmlDeviceGetHandleByPciBusId(bus))
grew = [round((pynvml.nvmlDeviceGetMemoryInfo(each).used - before) / 2**30) for each in handles]
try:
    beyond = pynvml.nvmlDeviceGetHandleByIndex(count) and 0
except pynvml.NVMLError as error:
    beyond = error.value
address = ctypes.cast(pynvml.nvmlLib.nvmlDeviceGetHandleByIndex_v2, ctypes.c_void_p).value
ours = [line.split()[0].split("-") for line in open("/proc/self/maps") if "libgpushim" in line]
print(json.dumps({
    "wrapped": any(int(start, 16) <= address < int(end, 16) for start, end in ours),
    "grew": grew, "count": count, "model": model, "beyond": beyond,
    "indices": [pynvml.nvmlDeviceGetIndex(each) for each in handles],
    "same": uuid.endswith(str(torch.cuda.get_device_properties(0).uuid)),
    "load": 0 <= torch.cuda.utilization() <= 100, "power": torch.cuda.power_draw() > 0,
    "listed": subprocess.check_output(["nvidia-smi", "--query-gpu=index,uuid", "--format=csv"], text=True),
}))
"""
# With one GPU nothing moves. So this calls the old name, and passes six arguments through a wrapper.
LINKED = """
#include <stdio.h>
int nvmlInit_v2(void), nvmlDeviceGetIndex(void *, unsigned *);
int nvmlDeviceGetHandleByIndex(unsigned, void **), nvmlDeviceGetHandleByIndex_v2(unsigned, void **);
int nvmlDeviceGetSamples(void *, int, unsigned long long, int *, unsigned *, void *);
int main(void) {
    void *old, *new;
    int type;
    unsigned index = 9, count = 0;
    printf("%d ", nvmlInit_v2());
    printf("%d ", nvmlDeviceGetHandleByIndex(0, &old));
    printf("%d ", nvmlDeviceGetHandleByIndex_v2(0, &new));
    printf("%d ", nvmlDeviceGetIndex(old, &index));
    printf("%d ", nvmlDeviceGetSamples(new, 1, 0, &type, &count, NULL));
    printf("%d %u", old == new, index);
}
"""
SHARER = """
import ctypes, subprocess, sys
cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_uint8 * 64)]
if sys.argv[1:]:
    handle, word = Handle.from_buffer_copy(bytes.fromhex(sys.argv[1])), ctypes.c_uint32()
    cuda.cuIpcOpenMemHandle_v2(ctypes.byref(memory), handle, 1)
    cuda.cuMemcpyDtoH_v2(ctypes.byref(word), memory, ctypes.c_size_t(4))
    print(word.value)
else:
    handle = Handle()
    cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(2 << 20))
    cuda.cuMemsetD32_v2(memory, 77, ctypes.c_size_t(1)), cuda.cuCtxSynchronize()
    cuda.cuIpcGetMemHandle(ctypes.byref(handle), memory)
    print(bytes(handle).hex(), flush=True), sys.stdin.readline()
"""
failures = []


def check(name, passed, detail=""):
    print(f"{'ok  ' if passed else 'FAIL'} {name} {detail}".rstrip(), flush=True)
    if not passed:
        failures.append(name)


def start(program, variables):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", program], env=BASE | variables, text=True, **pipes)


def finish(process):
    """The program's answer, its CUDA_VISIBLE_DEVICES, and its stderr."""
    try:
        output, errors = process.communicate("\n", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        return "timed out", "", ""
    answer, _, visible = output.strip().partition(" ")
    return answer, visible, errors.strip()[-300:]


def output_of(*command, **variables):
    run = subprocess.run(command, env=BASE | variables, capture_output=True, text=True, timeout=TIMEOUT_S)
    if run.returncode:
        sys.exit(f"FAIL {command[0]} ended with {run.returncode}: {run.stderr}")
    return run.stdout


def devices(**variables):
    return json.loads(output_of(BUILD / "cli/gpushim", "devices", "--json", **variables))


def check_cost():
    runs = [[float(word) for word in output_of(BUILD / "tests/placement/choosing").split()] for _ in range(5)]
    choosing, probing, contexts = zip(*runs, strict=True)
    choosing, probing = statistics.median(choosing), statistics.median(probing)
    check(
        "choosing takes a tenth of probing", choosing <= probing / 10, f"{choosing} ms against {probing} ms"
    )
    check("choosing makes no context", not any(contexts))


def check_lists(pool, uuid):
    def agree(value):
        status = finish(start(DRIVER, {"CUDA_VISIBLE_DEVICES": value}))[0]
        return (status == "0") == bool(devices(CUDA_VISIBLE_DEVICES=value)["order"])

    values = [" 0", "00", "+0", "0x", "0,-1", ",0", "1,0", "-0", "0,0", "all", "GPU-", uuid.lower()]
    values += [uuid[:8].upper(), f"{uuid},0", f"0,{uuid}", f"{uuid},{uuid}", f" {uuid}", f"{uuid} "]
    values += [f"{uuid}\r", f"{uuid}x", f"{uuid[:12]} "]
    wrong = [value for value, same in zip(values, pool.map(agree, values), strict=True) if not same]
    check("CUDA_VISIBLE_DEVICES is read as the driver reads it", not wrong, repr(wrong) if wrong else "")


def check_static_runtime():
    """The unwinding that finds cudaSetDevice's argument must leave the real runtime as it was."""
    source = Path(FOLDER.name, "static.cu")
    source.write_text(STATIC)
    output_of("nvcc", "-o", source.with_suffix(""), source)
    statuses = [
        subprocess.run([source.with_suffix(""), device], env=BASE | shim, capture_output=True).returncode
        for shim in ({}, SHIM)
        for device in "01"
    ]
    check("a static cudaSetDevice answers as it does bare", statuses == [0, 101] * 2, repr(statuses))


def check_inventory():
    holders = [start(MEMORY, {}) for _ in range(2)]
    for holder in holders:
        holder.stdout.readline(), holder.stdout.readline()
    held = [process["bytes"] for process in devices()["gpus"][0]["processes"]]
    listed = output_of("nvidia-smi", "--query-compute-apps=used_memory", "--format=csv,noheader,nounits")
    expected = sorted(int(word) for word in listed.split() if word.isdigit())
    ours = sorted(size >> 20 for size in held if size)
    same = len(ours) == len(expected) and all(abs(a - b) <= 1 for a, b in zip(ours, expected, strict=True))
    check("processes are read as nvidia-smi reads them", same, f"{held} against {expected} MiB")
    for holder in holders:
        holder.communicate("\n")


def nvml_path():
    """The driver's files may lie where only the loader looks."""
    code = "import ctypes; ctypes.CDLL('libnvidia-ml.so.1'); print(open('/proc/self/maps').read())"
    return next(word for word in output_of(sys.executable, "-c", code).split() if "libnvidia-ml" in word)


def check_nvml():
    """One program at a time, since each measures the card's memory."""
    bare = json.loads(output_of(sys.executable, "-c", NVML))
    check("bare, pynvml sees PyTorch's 4 GiB", bare["grew"] == [4] * 4 and bare["same"], repr(bare))
    for name, needs in ("by default", {}), ("under a requirement", {"GPUSHIM_MIN_FREE": "8G"}):
        hooked = json.loads(output_of(sys.executable, "-c", NVML, **SHIM, **needs))
        check(
            f"PyTorch and pynvml answer as bare {name}",
            hooked == bare | {"wrapped": True},
            repr({key: value for key, value in hooked.items() if value != bare[key]}),
        )
    source = Path(FOLDER.name, "linked.c")
    source.write_text(LINKED)
    output_of("gcc", "-o", source.with_suffix(""), source, nvml_path())
    answers = [output_of(source.with_suffix(""), **shim) for shim in ({}, SHIM)]
    check("linked calls of NVML answer as bare", answers[0] == answers[1], repr(answers))
    query = "nvidia-smi", "--query-gpu=index,uuid,name,memory.total", "--format=csv"
    unused = Path(FOLDER.name, "unused")
    same = output_of(*query) == output_of(*query, GPUSHIM_DIR=str(unused), **SHIM)
    check("nvidia-smi answers as bare, and leaves no file", same and not unused.exists())
    # Only the hook on a handle's index makes this note, so a move would show in this nvidia-smi.
    output_of("nvidia-smi", "--query-gpu=memory.used", "--format=csv", GPUSHIM_DIR=str(unused), **SHIM)
    check("nvidia-smi takes its handles through the hooks", any(unused.glob("history-*")))


def check_sharing():
    for name, shim in ("bare", {}), ("under gpushim", SHIM):
        server = start(SHARER, shim)
        word = output_of(sys.executable, "-c", SHARER, server.stdout.readline().strip(), **shim).strip()
        finish(server)
        check(f"memory is shared through CUDA IPC, {name}", word == "77", word)


def check_privacy():
    profile = Path(FOLDER.name, "private.json")
    code = DRIVER.replace("sys.stdin.readline()", "")
    output_of(sys.executable, "-c", code, "-phunter2", GPUSHIM_OUTPUT=str(profile), **SHIM)
    kept = [
        path for path in [profile, *Path(FOLDER.name).glob("records-*/*")] if b"hunter2" in path.read_bytes()
    ]
    check("no argument is stored", not kept, repr(kept) if kept else "")


def check_claims():
    exclusive = SHIM | {"GPUSHIM_EXCLUSIVE": "1"}
    holder = start(HOLDER, exclusive | {"GPUSHIM_WAIT": "10s"})
    print(file=holder.stdin, flush=True)
    holder.stdout.readline()
    claims = [claim["pid"] for claim in devices()["gpus"][0]["claims"]]
    check("a claim shows", claims == [holder.pid], repr(claims))
    answer, _, errors = finish(start(DRIVER, exclusive))
    check("a second exclusive job gets no device", answer == "100" and "claimed by" in errors, repr(errors))
    waiter = start(DRIVER, exclusive | {"GPUSHIM_WAIT": "10s"})
    print(file=waiter.stdin, flush=True)
    waiting = waiter.stderr.readline()
    holder.kill()
    check("a waiting job starts when the holder is killed", "waiting" in waiting and finish(waiter)[0] == "0")


def check_frameworks(pool, shared, exclusive):
    # An exclusive job would find the others on the card, so those come last, and queue behind each other.
    for group in (shared, exclusive):
        for name, (answer, visible, errors) in zip(group, pool.map(finish, group.values()), strict=True):
            passed = answer == "True" and "GPU-" not in visible
            check(f"{name} runs and sees no UUID", passed, "" if passed else f"{answer} {visible} {errors!r}")


def start_frameworks(*requirements):
    return {
        f"{name} with {' '.join(needs)}": start(program, SHIM | needs)
        for name, program in (("PyTorch", TORCH), ("JAX", JAX))
        for needs in requirements
    }


def main():
    check_nvml()
    check_sharing()
    if sys.argv[2:] == ["nvml"]:
        sys.exit(bool(failures))
    check_cost()
    each = ("DEVICES", "0"), ("COUNT", "1"), ("MIN_FREE", "2G"), ("MIN_CC", "7.0")
    shared = start_frameworks(*({f"GPUSHIM_{name}": value} for name, value in each))
    exclusive = start_frameworks({"GPUSHIM_EXCLUSIVE": "1", "GPUSHIM_WAIT": "30s"})
    with ThreadPoolExecutor(12) as pool:
        # While the frameworks load. The first two need the card to themselves.
        check_claims()
        check_inventory()
        others = [pool.submit(check_static_runtime), pool.submit(check_privacy)]
        check_lists(pool, devices()["gpus"][0]["uuid"])
        for other in others:
            other.result()
        check_frameworks(pool, shared, exclusive)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
