"""Asks NVML the way that pynvml does. As a program, it is a monitor that prints each index's GPU."""

import ctypes
import functools
import json


@functools.cache
def library():
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.nvmlInit_v2()
    return nvml


def ask(function, answer, *arguments):
    if status := getattr(library(), function)(*arguments, ctypes.byref(answer)):
        raise OSError(f"{function} gave {status}")
    return answer


def count():
    return ask("nvmlDeviceGetCount_v2", ctypes.c_uint()).value


def handle(index):
    return ask("nvmlDeviceGetHandleByIndex_v2", ctypes.c_void_p(), index)


def handle_by_uuid(text):
    return ask("nvmlDeviceGetHandleByUUID", ctypes.c_void_p(), text.encode())


def index(device):
    return ask("nvmlDeviceGetIndex", ctypes.c_uint(), device).value


def name(device):
    text = ctypes.create_string_buffer(96)
    library().nvmlDeviceGetName(device, text, len(text))
    return text.value.decode()


def gpu(device):
    """nvidia-smi's index of the card behind a handle."""
    return ask("nvmlDeviceGetMinorNumber", ctypes.c_uint(), device).value


def gpus():
    return [gpu(handle(each)) for each in range(count())]


def free(device):
    return ask("nvmlDeviceGetMemoryInfo", (ctypes.c_uint64 * 3)(), device)[1]


def used_gib(device):
    return ask("nvmlDeviceGetMemoryInfo", (ctypes.c_uint64 * 3)(), device)[2] >> 30


def linked(device, peer):
    return not ask("nvmlDeviceGetP2PStatus", ctypes.c_uint(), device, peer, 2).value


if __name__ == "__main__":
    print(json.dumps({"shown": gpus()}))
