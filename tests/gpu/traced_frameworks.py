"""PyTorch's or JAX's programs for check_trace.py, which takes and answers lines as traced.cu does.

Each round starts from the same state, so its result must be that of the first. What the profiler finds is
judged against another process.
"""

import ctypes
import importlib
import json
import os
import select
import sys
import threading
import time
from collections import Counter


def torch_programs():
    import torch

    torch.manual_seed(1)
    layers = [
        each
        for _ in range(6)
        for each in (torch.nn.Linear(1024, 1024), torch.nn.LayerNorm(1024), torch.nn.GELU())
    ]
    model = torch.nn.Sequential(*layers).cuda()
    batch, tiny = torch.randn(1024, 1024, device="cuda"), torch.ones(32, device="cuda")

    square = torch.ones(2048, 2048, device="cuda")

    def eager():
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch).square().mean()
        return torch.autograd.grad(loss, model.parameters())[0].sum().item()

    def chain(value):
        for _ in range(100):
            value = value * 0.5 + 1
        return value.sum()

    def capture(function):
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.graph(graph, capture_error_mode="thread_local"):
            output = function()

        def replay():
            graph.replay()
            return output.item()

        return replay

    def beside(results, stream):
        with torch.cuda.stream(stream):
            results.append(chain(tiny).item())

    streams = [torch.cuda.Stream() for _ in range(2)]
    eager()
    graph = capture(lambda: chain(model(batch)))

    def mixed():
        results = [capture(lambda: (time.sleep(0.01), chain(tiny))[1])()]
        threads = [threading.Thread(target=beside, args=(results, stream)) for stream in streams]
        for thread in threads:
            thread.start()
        own = eager(), graph()
        for thread in threads:
            thread.join()
        return own, results

    def profiled():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            eager()
            graph()
        return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())

    return {
        "eager": eager,
        "graph": graph,
        "tiny": lambda: chain(tiny).item(),
        "tiny_graph": capture(lambda: chain(tiny)),
        "mixed": mixed,
        "ahead": lambda: (square @ square).shape,
        "load_profiler": lambda: importlib.import_module("torch._inductor.config").__name__,
        "profiled": profiled,
    }


def jax_programs():
    import jax
    import jax.numpy as jnp

    def loss(weights, value):
        for _ in range(4):
            value = jnp.tanh(value @ weights)
        return value.sum()

    step = jax.jit(lambda weights, value: jax.grad(loss)(weights, value).sum())
    weights, value = jnp.full((2048, 2048), 1e-4), jnp.ones((2048, 2048))
    return {"jax": lambda: float(step(weights, value))}


def main():
    programs = {"torch": torch_programs, "jax": jax_programs}[sys.argv[1]]()
    firsts, wrong = {}, 0
    with open(0, "rb", buffering=0) as lines:
        for line in lines:
            name, argument = line.decode().split()
            if name == "stop":
                continue
            began, results = time.perf_counter(), Counter()
            if name == "cut":
                ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).truth_cut(argument.encode())
            while name != "cut" and (results.total() < int(argument) if argument != "0" else not has_input()):
                result = programs[name]()
                wrong += name != "profiled" and result != firsts.setdefault(name, result)
                results[str(result)] += 1
            answer = {
                "seconds": time.perf_counter() - began,
                "wrong": wrong,
                "results": dict(results.most_common(8)),
            }
            print(json.dumps(answer), flush=True)


def has_input():
    return select.select([0], [], [], 0)[0]


main()
