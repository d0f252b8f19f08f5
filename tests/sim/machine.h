/* The simulated machine: its GPUs as SIM_GPUS describes them (see sim.h), and the processes that use them.
 * Linked into both the driver and NVML. Any thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MACHINE_MAX_GPUS = 64, MACHINE_MAX_FOREIGN = 8, MACHINE_MAX_PROCESSES = 512, MACHINE_UUID_SIZE = 41 };

struct machine_model {
    const char *key, *name;
    int major, minor, multiprocessors, cores_each, threads_each, shared_kib_each;
    int clock_mhz, memory_mhz, bus_bits, memory_mib;
};

struct machine_process {
    unsigned pid;
    unsigned load; /* percent */
    uint64_t bytes;
};

struct machine_gpu {
    const struct machine_model *model;
    int index, bus;
    char uuid[MACHINE_UUID_SIZE];
    uint8_t uuid_bytes[16];
    uint64_t total, used, load, nvlink, pcie_switch, graphics, speed, watts, throttle;
    bool lost, prohibited, exclusive, mig, display, no_memory, no_load, unserved, jetson;
    struct machine_process foreign[MACHINE_MAX_FOREIGN];
    int foreign_count;
};

struct machine {
    struct machine_gpu gpus[MACHINE_MAX_GPUS]; /* in PCI order, which is NVML's */
    int count;
};

/* Reads SIM_GPUS once. Aborts on a description that it does not understand. */
const struct machine *machine_get(void);

/* Fills `visible` as the driver would, from one getenv of CUDA_VISIBLE_DEVICES. Returns how many GPUs that
 * leaves, or -1 if it names one twice. */
int machine_visible(const struct machine_gpu **visible);

/* The live simulated processes with a context on this GPU, then the foreign ones. Returns how many. */
int machine_processes(const struct machine_gpu *gpu, struct machine_process *processes);

/* Bytes in use on this GPU, by everybody. */
uint64_t machine_used(const struct machine_gpu *gpu);

/* Changes this process's contexts and bytes on a GPU. Fails, changing nothing, if the GPU lacks the memory or
 * its compute mode forbids the context. */
enum machine_answer { MACHINE_GRANTED, MACHINE_FULL, MACHINE_FORBIDDEN };
enum machine_answer machine_take(const struct machine_gpu *gpu, int contexts, int64_t bytes);

/* The value of a numeric variable, or 0. */
uint64_t machine_knob(const char *name);

/* Prints "sim: ..." and aborts. */
__attribute__((noreturn, format(printf, 1, 2))) void machine_fail(const char *format, ...);
