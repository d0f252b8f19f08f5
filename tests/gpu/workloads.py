"""Reference workloads: `workloads.py NAME CHANNEL`, steered through the channel as lockstep.py describes.
`workloads.py NAME STEPS` only runs that many steps.

Each builds its step and returns it, with a function that gives a checksum of its result.
PEER=torch.profiler runs the steps under that profiler.
"""

import contextlib
import ctypes
import importlib
import os
import socket
import sys
import time
from pathlib import Path


def torch_tiny():
    import torch

    x = torch.randn(1024, device="cuda")

    def step():
        for _ in range(1000):
            x.mul_(1.0000001)
        torch.cuda.synchronize()

    return step, lambda: x.sum().item()


def torch_decode():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config()).bfloat16().eval()
    ids = torch.randint(50000, (1, 16), device="cuda")

    def step():
        with torch.no_grad():
            logits = model(ids).logits
        torch.cuda.synchronize()
        return logits

    return step, lambda: step().float().sum().item()


def torch_resnet():
    import torch
    import torchvision

    torch.backends.cudnn.deterministic = bool(os.environ.get("DETERMINISTIC"))
    with torch.device("cuda"):
        model = torchvision.models.resnet50()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    x = torch.randn(64, 3, 224, 224, device="cuda")

    def step():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        return loss

    return step, lambda: step().item()


def torch_compile():
    import torch

    function = torch.compile(lambda a: (a.sin() * a).softmax(-1))
    a = torch.randn(1024, 1024, device="cuda")
    return lambda: (function(a), torch.cuda.synchronize()), lambda: function(a).max().item()


def cupy_mix():
    import cupy

    cupy.random.seed(1)
    a = cupy.random.rand(1024, 1024, dtype=cupy.float32)

    def step():
        return float(cupy.abs(cupy.fft.fft(a @ a)).sum())

    return step, step


def jax_mlp():
    import jax

    function = jax.jit(lambda a: jax.numpy.tanh(a @ a).sum())
    a = jax.numpy.ones((1024, 1024))
    return lambda: function(a).block_until_ready(), lambda: float(function(a))


def share_inside(step, count):
    """The share of this thread's time at which it is in the shim's code."""
    shim = Path(os.environ["LD_PRELOAD"])
    sampler = ctypes.CDLL(str(shim.parents[1] / "tests/bench/libinside.so"))
    sampler.inside_start()
    for _ in range(count):
        step()
    sampler.inside_stop()
    taken = ctypes.c_uint.in_dll(sampler, "inside_count").value
    places = (ctypes.c_size_t * taken).in_dll(sampler, "inside_places")
    ranges = [
        line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if shim.name in line
    ]
    start, end = int(ranges[0].split("-")[0], 16), int(ranges[-1].split("-")[1], 16)
    offsets = [place - start for place in places if start <= place < end]
    print("offsets for addr2line:", *map(hex, offsets), file=sys.stderr)
    return len(offsets) / taken


def main():
    name, address = sys.argv[1:]
    slow = {"torch_decode": "transformers.models.gpt2.modeling_gpt2", "torch_resnet": "torchvision"}
    importlib.import_module(slow.get(name, name.split("_")[0]))
    if name.startswith("torch"):
        sys.modules["torch"].manual_seed(1)
    if address.isdigit():
        step, _ = globals()[name]()
        for _ in range(int(address)):
            step()
        return
    with socket.socket(socket.AF_UNIX) as channel, contextlib.ExitStack() as peers:
        channel.connect(address)
        step = None
        for request in channel.makefile():
            if not step:
                step, checksum = globals()[name]()
                if os.environ.get("PEER"):
                    profiler = importlib.import_module("torch.profiler")
                    peers.enter_context(profiler.profile(activities=[profiler.ProfilerActivity.CUDA]))
            count = int(request.split()[1])
            if request.startswith(("start", "stop")):
                getattr(ctypes.CDLL("libcuda.so.1"), "cuProfiler" + request.split()[0].title())()
                channel.sendall(b"0\n")
                continue
            if request.startswith("inside"):
                channel.sendall(f"{share_inside(step, count)}\n".encode())
                continue
            began = time.perf_counter_ns()
            for _ in range(count):
                step()
            channel.sendall(f"{(time.perf_counter_ns() - began) / count}\n".encode())
        print(checksum(), flush=True)
        if os.environ.get("PEER"):
            os._exit(0)  # digesting the trace takes minutes, and is not what is measured


main()
