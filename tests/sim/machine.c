/* Turns SIM_GPUS into a list of GPUs, and CUDA_VISIBLE_DEVICES into the driver's view of it. */
#include "machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"
#include "common/random.h"

static const struct machine_model models[] = {
    {"h100", "NVIDIA H100 80GB HBM3", 9, 0, 132, 128, 2048, 228, 1980, 2619, 5120, 81559},
    {"h200", "NVIDIA H200", 9, 0, 132, 128, 2048, 228, 1980, 3201, 6144, 143771},
    {"a100", "NVIDIA A100-SXM4-80GB", 8, 0, 108, 64, 2048, 164, 1410, 1593, 5120, 81920},
    {"v100", "Tesla V100-SXM2-32GB", 7, 0, 80, 64, 2048, 96, 1530, 877, 4096, 32768},
    {"l4", "NVIDIA L4", 8, 9, 58, 128, 1536, 100, 2040, 6251, 192, 23034},
    {"t4", "Tesla T4", 7, 5, 40, 64, 1024, 64, 1590, 5001, 256, 15360},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 8, 9, 128, 128, 1536, 100, 3105, 10501, 384, 24564},
    {"gb10", "NVIDIA GB10", 12, 1, 48, 128, 1536, 100, 3003, 4266, 256, 122570},
};

#define AT(field) offsetof(struct machine_gpu, field)
static const struct attribute {
    const char *name;
    size_t offset;
} flags[] = {{"lost", AT(lost)},         {"prohibited", AT(prohibited)}, {"exclusive", AT(exclusive)},
             {"mig", AT(mig)},           {"display", AT(display)},       {"nomem", AT(no_memory)},
             {"unserved", AT(unserved)}, {"jetson", AT(jetson)},         {"noload", AT(no_load)}},
  numbers[] = {{"total", AT(total)},        {"used", AT(used)},   {"util", AT(load)},
               {"graphics", AT(graphics)},  {"speed", AT(speed)}, {"nvlink", AT(nvlink)},
               {"switch", AT(pcie_switch)}, {"watts", AT(watts)}, {"throttle", AT(throttle)}};

static struct machine machine;

void machine_fail(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fputs("sim: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    abort();
}

static uint64_t parse_number(const char *text)
{
    static const char units[] = "KMGT";
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    if (end == text || end[unit != NULL])
        machine_fail("'%s' is not a number", text);
    return unit ? number << 10 * (unit - units + 1) : number;
}

uint64_t machine_knob(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? parse_number(text) : 0;
}

static void parse_attribute(struct machine_gpu *gpu, char *value)
{
    const char *name = strsep(&value, "=");
    for (size_t i = 0; !value && i < COUNT_OF(flags); i++)
        if (!strcmp(name, flags[i].name)) {
            *((bool *)gpu + flags[i].offset) = true;
            return;
        }
    for (size_t i = 0; value && i < COUNT_OF(numbers); i++)
        if (!strcmp(name, numbers[i].name)) {
            *(uint64_t *)((char *)gpu + numbers[i].offset) = parse_number(value);
            return;
        }
    if (!value || strcmp(name, "process") != 0 || gpu->foreign_count == MACHINE_MAX_FOREIGN)
        machine_fail("SIM_GPUS: cannot use the attribute '%s'", name);
    struct machine_process *process = &gpu->foreign[gpu->foreign_count++];
    process->pid = parse_number(strsep(&value, "/"));
    process->bytes = value ? parse_number(value) : 0;
}

static void add_gpu(struct machine_gpu gpu)
{
    if (machine.count == MACHINE_MAX_GPUS)
        machine_fail("SIM_GPUS: more than %d GPUs", MACHINE_MAX_GPUS);
    gpu.index = machine.count;
    gpu.bus = 0x10 + 2 * gpu.index;
    uint64_t seed = gpu.index;
    char *at = stpcpy(gpu.uuid, "GPU");
    for (int i = 0; i < 16; i++) {
        gpu.uuid_bytes[i] = i ? random_next(&seed) : 0xa0U + gpu.index;
        at +=
            sprintf(at, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", gpu.uuid_bytes[i]);
    }
    machine.gpus[machine.count++] = gpu;
}

static void parse_entry(char *attributes)
{
    char *entry = strsep(&attributes, ":"), *key;
    unsigned long copies = strtoul(entry, &key, 10);
    if (key == entry)
        copies = 1;
    else if (*key == 'x')
        key++;
    struct machine_gpu gpu = {0};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (!strcmp(*key ? key : "h100", models[i].key))
            gpu.model = &models[i];
    if (!gpu.model)
        machine_fail("SIM_GPUS: unknown model '%s'", key);
    gpu.total = (uint64_t)gpu.model->memory_mib << 20;
    while (attributes)
        parse_attribute(&gpu, strsep(&attributes, ":"));
    while (copies--)
        add_gpu(gpu);
}

static void parse_machine(void)
{
    const char *description = getenv("SIM_GPUS");
    char *copy = strdup(description ? description : "1");
    for (char *rest = copy; rest;)
        parse_entry(strsep(&rest, ","));
    free(copy);
}

const struct machine *machine_get(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, parse_machine);
    return &machine;
}

static long speed_of(const struct machine_gpu *gpu)
{
    return (long)gpu->speed
               ?: (long)gpu->model->multiprocessors * gpu->model->cores_each * gpu->model->clock_mhz;
}

static int driver_order(const struct machine_gpu **order)
{
    const char *rule = getenv("CUDA_DEVICE_ORDER");
    bool by_speed = !rule || strcmp(rule, "PCI_BUS_ID") != 0;
    int count = 0;
    for (const struct machine_gpu *gpu = machine_get()->gpus; gpu < machine.gpus + machine.count; gpu++) {
        if (gpu->lost || gpu->unserved)
            continue;
        int place = count++;
        for (; by_speed && place && speed_of(order[place - 1]) < speed_of(gpu); place--)
            order[place] = order[place - 1];
        order[place] = gpu;
    }
    return count;
}

static bool is_uuid(const char *entry)
{
    return !strncmp(entry, "GPU-", 4) || !strncmp(entry, "MIG-", 4);
}

static const struct machine_gpu *find_entry(const char *entry, const struct machine_gpu **order, int count)
{
    if (!is_uuid(entry)) {
        char *end;
        long index = strtol(entry, &end, 10);
        return end != entry && index >= 0 && index < count ? order[index] : NULL;
    }
    const struct machine_gpu *found = NULL;
    size_t length = MIN(strcspn(entry + 4, ","), 36); /* what follows a whole UUID is ignored */
    for (int i = 0; length && i < count; i++)
        if (!strncasecmp(entry + 4, order[i]->uuid + 4, length) && !order[i]->jetson &&
            (*entry == 'G' || order[i]->mig)) {
            if (found)
                return NULL;
            found = order[i];
        }
    return found;
}

int machine_visible(const struct machine_gpu **visible)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list)
        return driver_order(visible);
    const struct machine_gpu *order[MACHINE_MAX_GPUS];
    int present = driver_order(order), count = 0;
    /* The list ends at its first bad entry, or where it turns from indices to UUIDs or back. */
    for (const char *entry = list; is_uuid(entry) == is_uuid(list); entry++) {
        const struct machine_gpu *gpu = find_entry(entry, order, present);
        if (!gpu)
            break;
        for (int i = 0; i < count; i++)
            if (visible[i] == gpu)
                return -1;
        visible[count++] = gpu;
        entry = strchr(entry, ',');
        if (!entry)
            break;
    }
    return count;
}
