"""Python programs that start other processes in the usual ways. Usage: family.py FUNCTION [ARGUMENT...]"""

import ctypes
import json
import multiprocessing
import os
import subprocess
import sys

RANKS = 3


def start_cuda(context=False):
    cuda, count, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    order = [cuda.cuDeviceGetUuid_v2(uuid, i) or uuid.raw[0] - 0xA0 for i in range(count.value)]
    if context:
        cuda.cuDevicePrimaryCtxRetain(uuid, 0)
    os.write(1, json.dumps({"order": order}).encode() + b"\n")


def work(barrier):
    start_cuda()
    barrier.wait(60)


def workers(method, own_list=None):
    if own_list:
        os.environ["CUDA_VISIBLE_DEVICES"] = own_list
    context = multiprocessing.get_context(method)
    barrier = context.Barrier(RANKS + 1)
    children = [context.Process(target=work, args=(barrier,)) for _ in range(RANKS)]
    for child in children:
        child.start()
    work(barrier)
    for child in children:
        child.join()


def lightning(when):
    """Rank 0 sets the launch's variables and starts the others, having reached CUDA before or not."""
    if when == "before":
        start_cuda()
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="12910", WORLD_SIZE=str(RANKS), LOCAL_RANK="0")
    rank = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environments = [os.environ | {"LOCAL_RANK": str(i), "STEPS": "say hold"} for i in range(1, RANKS)]
    children = [subprocess.Popen(os.environ["OCCUPANT"], env=each, **rank) for each in environments]
    for child in children:
        print(child.stdout.readline(), end="", flush=True)
    if when == "after":
        start_cuda()
    for child in children:
        child.communicate()


def sweep(having):
    if having != "nothing":
        start_cuda(context=having == "context")
    environment = os.environ | {"STEPS": f"say meet={RANKS}"}
    for child in [
        subprocess.Popen(f"{os.environ['OCCUPANT']}; :", shell=True, env=environment) for _ in range(RANKS)
    ]:
        child.wait()


if __name__ == "__main__":
    {"workers": workers, "lightning": lightning, "sweep": sweep}[sys.argv[1]](*sys.argv[2:])
