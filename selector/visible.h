/* CUDA_VISIBLE_DEVICES, read and written as the driver understands it. Any thread; never allocates. */
#pragma once

#include "selector/gpu.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"
enum { VISIBLE_TEXT_SIZE = MAX_GPUS * UUID_TEXT_SIZE };

struct visible {
    struct gpu_list list; /* what the driver shows */
    bool by_index;        /* the entries are numbers */
    bool ascending;       /* the entries rise, UUIDs by their indices; or there are none */
    bool repeats;         /* one GPU is named twice, so cuInit fails and the list is empty */
    bool mig;             /* an entry names a MIG instance */
};

/* Whether CUDA_DEVICE_ORDER asks for PCI order. */
bool visible_in_bus_order(void);

/* `text` is NULL if the variable is unset. Numbers count in PCI order, or else fastest first. */
struct visible visible_parse(const struct machine *machine, const char *text, bool bus_order);

/* Writes a list as UUIDs. */
void visible_write_uuids(const struct machine *machine, const struct gpu_list *list, char *text);

/* Writes a list as the numbers that mean it under CUDA_DEVICE_ORDER=PCI_BUS_ID. */
void visible_write_indices(const struct machine *machine, const struct gpu_list *list, char *text);

/* Writes the first `count` entries of `from`, unread, or the first numbers if it is NULL. Returns false if
 * there are fewer. */
bool visible_write_first(const char *from, int count, char *text);
