"""PyTorch with NCCL and torch.profiler. Lines that begin with "= " must not depend on the shim."""

import collections

import torch
import torch.distributed as distributed

values = torch.arange(1 << 16, device="cuda", dtype=torch.int64)
distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
gathered = torch.empty_like(values)
for _ in range(20):
    distributed.all_reduce(values)
    distributed.all_gather_into_tensor(gathered, values)
    distributed.all_to_all_single(values, gathered)
    values += 1
print("= nccl", values.sum().item())

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    values += 2
for _ in range(5):
    graph.replay()
print("= graph", values.sum().item())

with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
    for _ in range(50):
        values.bitwise_not_()
    torch.cuda.synchronize()
seen = collections.Counter(event.name for event in trace.events() if event.device_type.name == "CUDA")
print("= traced", sorted(seen.items()))
print("= launched bitwise_not 50")
distributed.destroy_process_group()
