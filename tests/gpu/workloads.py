"""Reference workloads: `workloads.py NAME CHANNEL`, steered through the channel as lockstep.py describes.
`workloads.py NAME STEPS` only runs that many steps.

Each builds its step and returns it, with a function that gives a checksum of its result.
"""

import contextlib
import ctypes
import functools
import hashlib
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


def trainer(model, loss_of, optimizer):
    import torch

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, step


def torch_llama():
    """One token of eager decoding, with a cache of keys and values that starts again every 64 tokens."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 8, "num_attention_heads": 8}
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(**sizes)).bfloat16().eval()
    token, cache = torch.ones(1, 1, dtype=torch.long, device="cuda"), None
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each new length

    def step():
        nonlocal token, cache
        with torch.no_grad():
            output = model(token, past_key_values=cache)
        token, cache = output.logits.argmax(-1), output.past_key_values
        cache = cache if cache.get_seq_length() < 64 else None
        return token.item()

    return step, step


def torch_vit():
    import torch
    from torchvision.models import VisionTransformer

    with torch.device("cuda"):
        model, x = VisionTransformer(224, 16, 6, 6, 384, 1536), torch.randn(8, 3, 224, 224)
    return trainer(model, lambda model: (model(x) - 1).square().mean(), torch.optim.AdamW(model.parameters()))


def torch_mobilenet():
    import torch
    from torchvision.models import mobilenet_v3_small

    with torch.device("cuda"):
        model, x = mobilenet_v3_small(), torch.randn(16, 3, 128, 128)
    return trainer(model, lambda model: model(x).square().mean(), torch.optim.SGD(model.parameters(), 1e-3))


def torch_bert():
    import torch
    from transformers import BertConfig, BertForMaskedLM

    with torch.device("cuda"):
        model, ids = BertForMaskedLM(BertConfig(num_hidden_layers=6)), torch.randint(30000, (32, 256))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    return trainer(model, lambda model: model(input_ids=ids, labels=ids).loss, optimizer)


def torch_swin():
    import torch
    from torchvision.models import swin_t

    model, x = swin_t().cuda().eval(), torch.randn(4, 3, 224, 224).pin_memory()

    def step():
        with torch.no_grad():
            return model(x.cuda(non_blocking=True)).argmax(-1).tolist()

    return step, step


def torch_recurrent():
    """A policy that is unrolled step by step, as in reinforcement learning."""
    import torch
    from torch import nn

    with torch.device("cuda"):
        cell, x = nn.GRUCell(64, 256), torch.randn(24, 32, 64)

    def loss_of(cell):
        state = None
        for each in x:
            state = cell(each, state).tanh()
        return state.float().var()

    return trainer(cell, loss_of, torch.optim.Adam(cell.parameters()))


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


def replayer(function):
    """Captures the function in a graph. Returns a step that replays it, and a digest of its result."""
    import torch

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(side):
            function()
            function()
        with torch.cuda.graph(graph):
            result = function()
    graph.function = function  # which holds the memory that the graph reads
    return lambda: (graph.replay(), torch.cuda.synchronize()), lambda: digest(result.float().cpu().numpy())


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def torch_graph_llama():
    """One token of a Llama-style decoder with a cache of keys and values. Each token depends on the last."""
    import torch
    from torch.nn import functional

    layers, width, heads, cached = 12, 2048, 16, 512

    def weight(*shape):
        return (torch.randn(*shape, device="cuda") / shape[-1] ** 0.5).bfloat16()

    sizes = [(width, width)] * 4 + [(5632, width)] * 2 + [(width, 5632)]
    weights = [[weight(*size) for size in sizes] for _ in range(layers)]
    caches = [weight(2, 1, heads, cached, width // heads) for _ in range(layers)]
    table, cos, sin = weight(32000, width), weight(width // heads), weight(width // heads)
    token = torch.zeros(1, 1, dtype=torch.long, device="cuda")

    def norm(x):
        return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).bfloat16()

    def rotate(x):
        return x * cos + torch.cat((-x[..., 64:], x[..., :64]), -1) * sin

    def decode():
        x = functional.embedding(token, table)
        for (q, k, v, o, gate, up, down), cache in zip(weights, caches, strict=True):
            with torch.cuda.nvtx.range("attention"):
                h = norm(x)
                query, key, value = (functional.linear(h, each).view(1, heads, 1, -1) for each in (q, k, v))
                cache[0, :, :, -1:], cache[1, :, :, -1:] = rotate(key), value
                h = functional.scaled_dot_product_attention(rotate(query), cache[0], cache[1])
                x = x + functional.linear(h.reshape(1, 1, -1), o)
            with torch.cuda.nvtx.range("mlp"):
                h = norm(x)
                x = x + functional.linear(
                    functional.silu(functional.linear(h, gate)) * functional.linear(h, up), down
                )
        logits = functional.linear(norm(x), table)
        token.copy_(logits.argmax(-1))
        return logits

    torch.backends.cuda.enable_cudnn_sdp(False)  # its results differ from run to run
    return replayer(decode)


def torch_graph_growing():
    """Attention over a sequence whose length is in device memory, and grows at each replay."""
    import torch

    heads, width, longest = 8, 64, 4096
    with torch.device("cuda"):
        x, weights = torch.randn(1, 512).bfloat16(), torch.randn(6, 512, 512).bfloat16() / 23
        keys, values = torch.randn(2, longest, heads, width).bfloat16()
        query_ends, key_ends = (torch.tensor([0, 1], dtype=torch.int32) for _ in range(2))

    def decode():
        key_ends[1:].add_(2).remainder_(longest)
        for each in weights:
            query = (x @ each).view(1, heads, width)
            attended = torch.ops.aten._flash_attention_forward(
                query, keys, values, query_ends, key_ends, 1, longest, 0.0, False, False
            )[0]
            x.copy_(torch.nn.functional.layer_norm(x + attended.view(1, -1), [512]))
        return x

    return replayer(decode)


def mlp_blocks():
    import torch
    from torch import nn

    with torch.device("cuda"):
        blocks = [each for _ in range(20) for each in (nn.Linear(512, 512), nn.GELU(), nn.LayerNorm(512))]
        return nn.Sequential(*blocks).bfloat16().eval(), torch.randn(64, 512).bfloat16()


def torch_graph_mlp():
    model, x = mlp_blocks()
    return replayer(lambda: x.copy_(model(x)))


def torch_graph_compiled():
    import torch

    model, x = mlp_blocks()
    model = torch.compile(model[:12], mode="reduce-overhead")

    def step():
        with torch.no_grad():
            x.copy_(model(x))
        torch.cuda.synchronize()

    return step, lambda: digest(x.float().cpu().numpy())


def jax_graph():
    import jax
    import numpy

    @jax.jit
    def function(x, weights):
        for each in weights:
            x = jax.nn.softmax(jax.numpy.tanh(x @ each) + x) * 100
        return x

    draw = numpy.random.default_rng(1)
    state, *weights = (jax.device_put(draw.standard_normal((512, 512), "float32")) for _ in range(9))

    def step():
        nonlocal state
        state = function(state, weights).block_until_ready()

    return step, lambda: digest(numpy.asarray(state))


def jax_flax():
    """A training step of a small transformer. Its buffers move at each step, so XLA updates its graph."""
    import jax
    import numpy
    import optax
    from flax import linen

    class Model(linen.Module):
        @linen.compact
        def __call__(self, x):
            for _ in range(2):
                x = x + linen.MultiHeadDotProductAttention(num_heads=4)(linen.LayerNorm()(x))
                x = x + linen.Dense(256)(linen.gelu(linen.Dense(1024)(linen.LayerNorm()(x))))
            return x

    model, optimizer = Model(), optax.adamw(1e-4)
    draw = numpy.random.default_rng(1)
    x, target = (jax.device_put(draw.standard_normal((16, 64, 256), "float32")) for _ in range(2))
    # Drawn on the host, since compiling flax's own initialization takes longer than the whole run.
    weights = jax.tree.map(
        lambda each: draw.standard_normal(each.shape, "float32") / 16,
        jax.eval_shape(model.init, jax.random.key(1), x),
    )
    state = jax.device_put(weights), jax.jit(optimizer.init)(weights), None

    @jax.jit
    def train(weights, moments, x, target):
        loss, slopes = jax.value_and_grad(lambda each: ((model.apply(each, x) - target) ** 2).mean())(weights)
        changes, moments = optimizer.update(slopes, moments, weights)
        return optax.apply_updates(weights, changes), moments, loss

    def step():
        nonlocal state
        state = train(*state[:2], x, target)
        state[2].block_until_ready()

    return step, lambda: float(state[2])


@functools.cache
def inside():
    return ctypes.CDLL(os.environ["INSIDE"])


@contextlib.contextmanager
def sampling_inside(path):
    """Writes inside.c's samples of the threads that launch."""
    name = Path(os.environ["LD_PRELOAD"]).name
    ranges = [line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if name in line]
    start, end = (ctypes.c_size_t(int(at, 16)) for at in (ranges[0].split("-")[0], ranges[-1].split("-")[1]))
    threads = [os.getpid()]
    threads += [
        int(each.parent.name)
        for each in Path("/proc/self/task").glob("*/comm")
        if "autograd" in each.read_text()
    ]
    inside().inside_start(start, end, (ctypes.c_int * len(threads))(*threads), len(threads))
    yield
    inside().inside_stop()
    taken = ctypes.c_uint.in_dll(inside(), "inside_count").value
    Path(path).write_text(" ".join(map(str, (ctypes.c_ssize_t * taken).in_dll(inside(), "inside_places"))))


def main():
    name, address = sys.argv[1:]
    slow = dict.fromkeys(["torch_resnet", "torch_vit", "torch_mobilenet", "torch_swin"], "torchvision")
    slow["torch_bert"] = "transformers.models.bert.modeling_bert"
    slow["torch_decode"] = "transformers.models.gpt2.modeling_gpt2"
    slow["torch_llama"] = "transformers.models.llama.modeling_llama"
    slow["jax_flax"] = "optax"
    importlib.import_module(slow.get(name, name.split("_")[0]))
    if name.startswith("torch"):
        sys.modules["torch"].manual_seed(1)
    if address.isdigit():
        step, _ = globals()[name]()
        for _ in range(int(address)):
            step()
        return
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(address)
        step = None
        for request in channel.makefile():
            if not step:
                step, checksum = globals()[name]()
            case, count = request.split()[0], int(request.split()[1])
            if case == "hook":
                inside().inside_hook(address.encode(), count)
                answer = 0
            elif case == "checksum":
                checksum()
                answer = 0
            else:
                # From one line, or gpushim would find that a kernel's stacks differ, and take more of them.
                with sampling_inside(f"{address}.inside") if case == "inside" else contextlib.nullcontext():
                    began = time.perf_counter_ns()
                    for _ in range(count):
                        step()
                    answer = (time.perf_counter_ns() - began) / count
                if case == "inside":
                    answer = ctypes.c_uint.in_dll(inside(), "inside_ticks").value
            channel.sendall(f"{answer}\n".encode())
        print(checksum(), flush=True)


main()
