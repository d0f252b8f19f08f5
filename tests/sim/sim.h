/* The simulated machine: NVIDIA's libraries with no GPU behind them. This header is their manual.
 *
 * Run a program with LD_LIBRARY_PATH=<build>/tests/sim. Build it with the Meson dependencies sim_driver,
 * sim_nvml, sim_runtime (the newest major; sim_runtimes['12'] is another), sim_runtime_static, sim_cublas and
 * sim_curand. To add a function, define it in a new file and list that file in meson.build: cuGetProcAddress
 * finds whatever the driver exports.
 *
 * THE MACHINE
 *   SIM_GPUS     Entries in PCI order, joined by commas; default "1". An entry is a count of H100s ("8", or
 *                "0" for no GPU), a model ("t4") or both, then attributes: "h100,2xa100:used=30G:util=80".
 *                Models: h100 h200 a100 v100 l4 t4 rtx4090 gb10.
 *                  total=SIZE used=SIZE util=PERCENT   figures that belong to no process
 *                  process=PID/SIZE                    a foreign compute process; may be repeated
 *                  nvlink=N switch=N                   GPUs with the same N > 0 are joined
 *                  prohibited, exclusive               compute modes
 *                  lost                                NVML fails on it, and the driver skips it
 *                  mig                                 MIG is on; its instance is "MIG-" and the GPU's digits
 *                  display, nomem                      drives a display; has no memory figures
 *                  graphics=SIZE                       memory that a graphics process holds
 *                  watts=N throttle=MASK               its power, else unknown; NVML's reasons for throttling
 *                  speed=N                             what the driver sorts by, in place of cores x MHz
 *                  unserved                            only NVML shows it, as under an MPS daemon without it
 *                  jetson                              its UUID has no prefix in NVML, and no use in a list
 *                  noload                              NVML has no history of its load, as on WSL
 *   SIM_NVML_535 1 makes NVML that of driver 535.54, whose entries for processes are longer.
 *   SIM_STATE    A file through which processes share the machine. Their contexts and allocations then show
 *                in NVML, fill the card and hold an exclusive one, until they die.
 *   SIM_UTIL     The load in percent that this process adds to each GPU on which it has a context. It shows
 *                only through SIM_STATE.
 *   SIM_CLOCK_MHZ  The present clock of every GPU, else unknown.
 *   SIM_NO_NVML  1 makes nvmlInit fail.
 *
 * GPU i's UUID starts with "GPU-" and a0 + i in hex. The first cuInit reads CUDA_VISIBLE_DEVICES with one
 * getenv. The order is fastest first, unless CUDA_DEVICE_ORDER=PCI_BUS_ID. After a fork of an initialised
 * process, every call fails as not initialised.
 *
 * KERNELS
 * Any image is a module, and any name in it a kernel. In the runtime, a kernel's name stands for its address:
 * cudaLaunchKernel("name", ...). Its first parameter is a uint64_t: its time in ns, SIM_HOLD or SIM_FAULT.
 * With no parameters it takes SIM_EMPTY_NS. It has 32 registers and no static shared memory, and allows 1024
 * threads, unless its name holds "_regs128", "_smem4096" or "_threads256". Its first launch in a context
 * costs SIM_LOAD_NS, unless cuFuncLoad came first. Loading a module into a context waits for the work there.
 *
 * The libraries carry a static runtime. They compute real results, or only launch if their arrays are NULL.
 * blas.c and rand.c give their kernels' times.
 *
 * TIME
 * Streams run on real time plus an offset. A wait moves the offset and returns at once, as does a launch into
 * a deep queue. On a busy stream a pair of events reads SIM_EVENT_NS, and a further SIM_DISPATCH_NS beside
 * the time of each piece of work between them. On an idle stream, work starts SIM_HOST_DELAY_NS after its
 * call. Streams run side by side, and the legacy stream waits for blocking ones and they for it. Copies move
 * their bytes at once, and take their time at the rates below. steady.c takes the host's own pace out of
 * this.
 *
 * A context has CUDA_DEVICE_MAX_CONNECTIONS connections, or 8, as read by the first cuInit. A stream holds
 * one while a kernel outside a graph that is no dependent launch, or a timing event of it, is behind
 * unfinished work, and these start on other streams only when one is free; if none is, they wait for any
 * SIM_HOLD kernel that one is held for. Behind a SIM_HOLD kernel, a stream takes SIM_QUEUE_PLACES more
 * things, and then blocks. While a SIM_HOLD kernel with "_fills" in its name runs, no other kernel starts.
 * Any two kernels with that in their names run one after the other.
 *
 * A batch of waits for a value that is already there is a *delay*, of SIM_WAIT_NS for each. A slow host never
 * outlasts one before it has queued two events behind it, or some work and an event. It runs out sooner only
 * if its thread blocks in the driver, loads a kernel or polls, or another has waited SIM_DELAY_PATIENCE_S for
 * it.
 *
 * GRAPHS
 * Each node starts when those ahead of it have ended, and SIM_DISPATCH_NS is spent once a launch. Launches of
 * one executable graph are ordered across streams. It takes SIM_NODE_BYTES of the GPU's memory for each node.
 * The body of a conditional node runs SIM_BODY_RUNS times. An event node stamps its start, and takes
 * SIM_EVENT_NODE_NS. A kernel node's time is multiplied
 * by its cluster's size, which no update changes, and with "grows" in its name by the number of graph
 * launches so far. To cuFuncGetParamInfo a kernel has one parameter, or two with "held" in its name.
 *
 * THE CARD'S COUNTERS
 * They follow an H200 with driver 580. A GPU is busy while any stream runs a kernel, a memset, a copy, a
 * graph or a timing event, and overlap counts once. Each launch counts SIM_LAUNCH_GAP_NS beside its own time
 * (a graph's does so once), and a timing event counts SIM_EVENT_BUSY_NS. SIM_HOLD kernels count
 * while they run. A SIM_HOLD kernel runs until a call on its stream, or a reading of the counters, finds it
 * released. Host functions and waits do not count.
 *
 * Only this process's own work is counted, and only under SIM_REALTIME; NVML may be loaded at any time. The
 * static load, which is util= and the SIM_UTIL of live processes, is added as it stands at the call, up to
 * 100. Without SIM_REALTIME both counters give the static load alone, and are not supported if that is 0.
 * nvmlDeviceGetUtilizationRates always gives the static load alone.
 *
 * nvmlDeviceGetSamples(NVML_GPU_UTILIZATION_SAMPLES) gives the last SIM_LOAD_WINDOWS windows that have ended,
 * oldest first, also from before the process began. Each lasts SIM_LOAD_WINDOW_MS. Its stamp is its end in
 * Unix microseconds, and its value the percent that was busy, rounded down. Only those newer than the
 * caller's stamp show, as many as fit; if there are none, the answer is NVML_ERROR_NOT_FOUND. A NULL buffer
 * gives their count. A GPU with mig or noload does not support it.
 *
 * GPM is on h100 and h200 alone. NVML_GPM_METRIC_GRAPHICS_UTIL is the busy time without copies
 * to and from the host. A sample copies a total that the card refreshes every SIM_GPM_REFRESH_MS. The metric
 * is the percent that was busy between the refreshes that two samples saw, or 0 if they saw the same. SIM_GPM
 * gives other metrics by id, as their values at full load: "2=95,10=80". They follow the busy time. One that
 * is not listed is 0, and a negative one is not supported.
 *
 * CUPTI
 * It has one subscriber, callbacks for launches, and records of kernels, copies and memsets, whose times are
 * sound only under SIM_REALTIME. A plain flush gives back the buffers whose work has all ended. Attaching and
 * cuptiFinalize take 2 ms, and abort if the GPU is busy or another thread launches meanwhile, where the real
 * one may deadlock or fail that launch. If a graph was launched since kernel activity was disabled,
 * cuptiFinalize leaves the context with CUDA_ERROR_LAUNCH_FAILED. SIM_CUPTI_VERSION=N is its version,
 * SIM_CUPTI_DROPS=N the records that it says it has dropped, and SIM_CUPTI_REFUSES=1 makes it refuse.
 *
 * VARIABLES
 *   SIM_REALTIME       1 makes waits sleep. Only then are busy time, a diff's verdict on it, and the total of
 *                      a short burst sound.
 *   SIM_LOAD_PHASE_MS  N makes a window of the load end N ms after the first cuInit. Before that call, and
 *                      without this, windows follow the machine's clock. GPM refreshes in step with them.
 *   SIM_DEV            A folder that stands for /dev, beside SIM_GPUS. Without it there are no device files.
 *   SIM_NVML_GATE      A named pipe. nvmlInit opens it, and returns once it has read a byte or the end.
 *   SIM_CUPTI_GATE     The same for cuptiGetVersion, as if the library were slow to load.
 *   SIM_SUBSCRIBE_GATE  The same for cuptiSubscribe.
 *   SIM_NVML_LISTS     NVML lists only the caller ("self"), that under a host's pid ("host"), or "none".
 *   SIM_OLD_DRIVER     1 makes it CUDA 12.2, which cannot name a kernel's handle.
 *   SIM_DRIVER_VERSION  N is its version, in place of 13000. Below that, cuStreamGetCtx refuses a stream of
 *                      cuGreenCtxStreamCreate, and destroying a green context destroys its streams. From
 *                      SIM_NEWER_DRIVER on, the functions of driver/newer.c work, which no header has. One is
 *                      cuGraphNodeSetEnabled_v9, which cuGetProcAddress gives to those who name that version.
 *   SIM_NO_STREAMS     1 makes creating a stream fail for lack of memory.
 *   SIM_GATE_TIMEOUT   N makes every Nth delay run out at once.
 *   SIM_NO_WAITS       1 makes the driver refuse waits for a value.
 *   SIM_BACKLOG_NS     A pair round some work reads this much more if SIM_BACKLOG_DEPTH launches or copies
 *                      were queued behind it before it ran. The default is an H200's.
 *   SIM_CROWDED_READINGS  N makes the first N pairs of events read 1 us long, as beside starting processes.
 *   SIM_HAND_OVER_NS   A kernel waits this long behind a copy to or from the host. An H200 takes 1 to 5 us.
 *   SIM_FALSE_TIMES    N makes a pair of events that is N ns or more apart read negative.
 *   SIM_CONFIDENTIAL   1 makes pinned memory report as managed, as under confidential computing.
 *   SIM_EXCLUSIVE_MANAGED  1 makes concurrentManagedAccess 0.
 *   SIM_TRUTH          A file to write at exit ("%p" is the pid). A line a kernel, with tabs: launches
 *                      outside graphs, launches in graphs, total ns, name. Under SIM_REALTIME, that name with
 *                      ".busy" added gets a line a GPU: NVML's index, a tab, and the ns for which this
 *                      process has kept it busy, as NVML's load counts them. That name with ".twins" gets the
 *                      launches of graphs with several event nodes.
 *   SIM_REUSE_HANDLES  1 gives a destroyed object's handle to the next of its kind, as the real driver may.
 *                      Otherwise, using a destroyed context, stream, event, module, kernel or graph aborts.
 *
 * A green context holds its primary context, which owns all that is made in it but streams. cuCtxDestroy
 * takes its converted handle. A created context ends at a cuCtxDetach for which there was no cuCtxAttach.
 *
 * A host function is not called: it holds its stream for the uint64_t of ns that its argument points to.
 *
 * To stage a race, sim_intercept(function) has function(place) called inside the driver: "record" and "query"
 * before those of an event, "release" before that of a primary context, and then "destroyed" or "kept".
 * "device" is in cuDeviceGet, "kernel" in cuLibraryGetKernel, and "memory" in cuMemGetInfo.
 *
 * CUDA_LAUNCH_BLOCKING acts as in the real driver. Pinned memory of a destroyed context faults if touched. */
#pragma once

#include <stdint.h>

/* Runs until the unsigned that its second parameter points to is not 0. That word must outlive the kernel. */
#define SIM_HOLD UINT64_MAX
/* Launches well; from then on its context answers with the illegal-address error, until it is reset. */
#define SIM_FAULT (UINT64_MAX - 1)
/* The id of the one private table, through which the runtime finds its context. */
#define SIM_EXPORT_TABLE "simulated"

enum {
    SIM_EMPTY_NS = 600,
    SIM_EVENT_NS = 1250,
    SIM_DISPATCH_NS = 1150,
    SIM_WAIT_NS = 1000,
    SIM_EVENT_NODE_NS = 1550,
    SIM_HOST_DELAY_NS = 8000,
    SIM_LOAD_NS = 200000,
    SIM_BACKLOG_DEPTH = 11,
    SIM_BACKLOG_USUAL_NS = 450,
    SIM_QUEUE_PLACES = 1021,
    SIM_DELAY_PATIENCE_S = 10,
    SIM_NODE_BYTES = 2048,
    SIM_BODY_RUNS = 3,
    SIM_NEWER_DRIVER = 99000,
    SIM_CONTEXT_BYTES = 512 << 20,

    SIM_LAUNCH_GAP_NS = 1100,
    SIM_EVENT_BUSY_NS = 1400,
    SIM_LOAD_WINDOW_MS = 200,
    SIM_LOAD_WINDOWS = 70,
    SIM_GPM_REFRESH_MS = 100,

    /* A copy or memset takes SIM_COPY_NS, and its bytes at one of these rates in GB/s (bytes per ns). */
    SIM_COPY_NS = 1000,
    SIM_PAGEABLE_RATE = 10,
    SIM_PINNED_RATE = 50,
    SIM_DEVICE_RATE = 2000,
};
