"""`explain_frameworks.py torch|cupy|jax`: uses the libraries that a framework loads by itself."""

import sys


def torch_steps():
    import torch

    model = torch.nn.Sequential(
        torch.nn.Conv2d(8, 8, 3), torch.nn.Flatten(), torch.nn.Linear(1568, 64)
    ).cuda()
    batch = torch.randn(32, 8, 16, 16, device="cuda")
    for _ in range(3):
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch).sum()
        with torch.cuda.nvtx.range("backward"):
            loss.backward()
    torch.fft.fft(batch)
    torch.linalg.svd(batch[0, 0])
    torch.cuda.synchronize()
    print(f"reserved\t{torch.cuda.max_memory_reserved()}")


def cupy_steps():
    import cupy

    matrix = cupy.random.rand(256, 256, dtype=cupy.float32)
    print(f"sum\t{float(abs(cupy.fft.fft(cupy.linalg.inv(matrix @ matrix))).sum())}")


def jax_steps():
    import jax.numpy as jnp

    matrix = jnp.eye(512) + 1
    print(f"sum\t{float(abs(jnp.fft.fft(jnp.linalg.inv(matrix @ matrix))).sum())}")


if __name__ == "__main__":
    {"torch": torch_steps, "cupy": cupy_steps, "jax": jax_steps}[sys.argv[1]]()
