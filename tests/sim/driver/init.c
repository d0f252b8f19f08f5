/* Starting the driver, and finding its functions and errors by name. */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
struct driver driver;

static CUresult init_result;

static void after_fork(void)
{
    driver.ready = false;
    init_result = CUDA_ERROR_NOT_INITIALIZED;
}

static void start(void)
{
    driver.device_count = machine_visible(driver.devices);
    if (driver.device_count <= 0) {
        init_result = driver.device_count ? CUDA_ERROR_INVALID_DEVICE : CUDA_ERROR_NO_DEVICE;
        return;
    }
    driver.realtime = machine_knob("SIM_REALTIME");
    driver.launch_blocking = machine_knob("CUDA_LAUNCH_BLOCKING");
    driver.reuse_handles = machine_knob("SIM_REUSE_HANDLES");
    driver.delay_timeout_period = machine_knob("SIM_GATE_TIMEOUT");
    driver.is_old = machine_knob("SIM_OLD_DRIVER");
    driver.backlog_ns = machine_knob("SIM_BACKLOG_NS") ?: SIM_BACKLOG_USUAL_NS;
    driver.connections = (int)MIN(machine_knob("CUDA_DEVICE_MAX_CONNECTIONS") ?: 8, 32);
    driver.false_times_from = machine_knob("SIM_FALSE_TIMES");
    driver.crowded_readings = (int64_t)machine_knob("SIM_CROWDED_READINGS");
    driver.hand_over_ns = machine_knob("SIM_HAND_OVER_NS");
    driver.truth = getenv("SIM_TRUTH");
    busy_start();
    pthread_atfork(NULL, NULL, after_fork);
    driver.ready = true;
}

static void write_truth(const char *suffix, void (*fill)(FILE *file))
{
    char path[PATH_MAX];
    const char *pattern = getenv("SIM_TRUTH") ?: "", *mark = strstr(pattern, "%p");
    if (mark)
        snprintf(path, sizeof path, "%.*s%d%s%s", (int)(mark - pattern), pattern, getpid(), mark + 2, suffix);
    else
        snprintf(path, sizeof path, "%s%s", pattern, suffix);
    FILE *file = fopen(path, "we");
    if (!file)
        machine_fail("SIM_TRUTH: cannot write %s: %m", path);
    fill(file);
    fclose(file);
}

__attribute__((destructor)) static void finish(void)
{
    if (!driver.ready || !driver.truth)
        return;
    write_truth("", kernel_write_truth);
    write_truth(".twins", graph_write_truth);
    if (driver.realtime)
        write_truth(".busy", busy_write_truth);
}

API cuInit(unsigned flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    VALID(!flags);
    pthread_once(&once, start);
    return init_result;
}

int driver_version(void)
{
    return machine_knob("SIM_OLD_DRIVER") ? 12020 : (int)machine_knob("SIM_DRIVER_VERSION") ?: 13000;
}

API cuDriverGetVersion(int *version)
{
    VALID(version);
    *version = driver_version();
    return CUDA_SUCCESS;
}

API cuProfilerStart(void)
{
    CUcontext context;
    return context_current(&context);
}

API cuProfilerStop(void)
{
    return cuProfilerStart();
}

/* The CUDA version that brought an export. All others are older than cuGetProcAddress. */
static int version_of(const char *name, size_t length)
{
    static const struct {
        const char *name;
        int version;
    } additions[] = {
        {"cuCtxCreate_v3", 11040},
        {"cuCtxCreate_v4", 12050},
        {"cuCtxGetDevice_v2", 13000},
        {"cuCtxSynchronize_v2", 13000},
        {"cuDeviceGetUuid_v2", 11040},
        {"cuEventElapsedTime_v2", 12080},
        {"cuGetProcAddress_v2", 12000},
        {"cuStreamGetCtx_v2", 12050},
        {"cuGraphNodeSetEnabled_v9", SIM_NEWER_DRIVER},
    };
    for (size_t i = 0; i < COUNT_OF(additions); i++)
        if (strlen(additions[i].name) == length && !strncmp(additions[i].name, name, length))
            return additions[i].version;
    return 0;
}

/* How well an export answers a request: 0 if it does not. */
static int fitness(const char *name, const char *wanted, int version, bool per_thread)
{
    size_t length = strlen(wanted);
    if (!length || strncmp(name, wanted, length) != 0)
        return 0;
    int generation = 1;
    if (name[length] == '_' && name[length + 1] == 'v') {
        generation = name[length + 2] - '0';
        length += 3;
    }
    bool is_per_thread = !strcmp(name + length, "_ptsz") || !strcmp(name + length, "_ptds");
    if ((is_per_thread ? !per_thread : name[length] != 0) || version_of(name, length) > version)
        return 0;
    return 2 * generation + is_per_thread;
}

/* Reads this library's own symbol table, because dlsym may be interposed. */
static void *find_export(const char *wanted, int version, bool per_thread)
{
    extern const char own_base[] __asm__("__ehdr_start") __attribute__((visibility("hidden")));
    uintptr_t tables[DT_NUM] = {0};
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM)
            tables[entry->d_tag] = entry->d_un.d_ptr;
    const ElfW(Sym) *symbols = (void *)tables[DT_SYMTAB];
    if (!symbols || !tables[DT_HASH] || !tables[DT_STRTAB])
        machine_fail("the driver was linked without a System V hash table");
    void *found = NULL;
    int best = 0;
    for (Elf_Symndx i = 0; i < ((Elf_Symndx *)tables[DT_HASH])[1]; i++) {
        int score = fitness((char *)tables[DT_STRTAB] + symbols[i].st_name, wanted, version, per_thread);
        if (symbols[i].st_shndx && score > best) {
            best = score;
            found = (void *)((uintptr_t)own_base + symbols[i].st_value);
        }
    }
    return found;
}

API cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status)
{
    VALID(name && function && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    *function = find_export(name, version, flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

#undef cuGetProcAddress
API cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

API cuGetErrorName(CUresult error, const char **name)
{
#define X(driver_name, runtime_name) [CUDA_##driver_name] = "CUDA_" #driver_name,
    static const char *const names[] = {
#include "tests/sim/errors.h"
    };
    VALID(name);
    *name = error < COUNT_OF(names) ? names[error] : NULL;
    VALID(*name);
    return CUDA_SUCCESS;
}

API cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}
