#include "selector/visible.h"

#include "common/macros.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool visible_in_bus_order(void)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    return order && !strcmp(order, "PCI_BUS_ID");
}

static bool comes_before(const struct gpu *one, const struct gpu *other, bool bus_order)
{
    if (!bus_order && !gpu_same_model(one, other)) {
        if (one->arithmetic != other->arithmetic)
            return one->arithmetic > other->arithmetic;
        if (one->capability != other->capability)
            return one->capability > other->capability;
    }
    return one->bus < other->bus;
}

static struct gpu_list enumerate(const struct machine *machine, bool bus_order)
{
    struct gpu_list all = {0};
    for (int i = 0; i < machine->count; i++) {
        if (!gpu_is_present(&machine->gpus[i]))
            continue;
        int place = all.count++;
        for (; place && comes_before(&machine->gpus[i], &machine->gpus[all.at[place - 1]], bus_order);
             place--)
            all.at[place] = all.at[place - 1];
        all.at[place] = (uint8_t)i;
    }
    return all;
}

/* The driver takes the number that an entry starts with, and ignores the rest of the entry. */
static int read_number(const char *entry, const struct gpu_list *all)
{
    char *end;
    long number = strtol(entry, &end, 10);
    return end > entry && number >= 0 && number < all->count ? all->at[number] : -1;
}

static int read_uuid(const char *entry, const struct machine *machine)
{
    enum { WHOLE_UUID = 40 }; /* the driver reads no further */
    size_t length = MIN(strcspn(entry, ","), WHOLE_UUID);
    int index = !strncmp(entry, "GPU-", 4) && length > 4 ? gpu_find(machine, entry, length) : -1;
    return index >= 0 && gpu_is_present(&machine->gpus[index]) ? index : -1;
}

struct visible visible_parse(const struct machine *machine, const char *text, bool bus_order)
{
    struct gpu_list all = enumerate(machine, bus_order);
    if (!text)
        return (struct visible){.list = all, .ascending = true};
    struct visible visible = {.ascending = true, .mig = strstr(text, "MIG-") != NULL};
    visible.by_index = strncmp(text, "GPU-", 4) != 0;
    struct gpu_list *list = &visible.list;
    int previous = -1;
    /* The first entry sets the kind, and the list ends before the first one that names no GPU. */
    for (const char *entry = text; entry; entry = strchr(entry, ','), entry += entry != NULL) {
        int index = visible.by_index ? read_number(entry, &all) : read_uuid(entry, machine);
        if (index < 0)
            break;
        if (gpu_list_place(list, index) >= 0)
            return (struct visible){.repeats = true};
        int number = visible.by_index ? gpu_list_place(&all, index) : index;
        visible.ascending &= number > previous;
        previous = number;
        list->at[list->count++] = (uint8_t)index;
    }
    return visible;
}

void visible_write_uuids(const struct machine *machine, const struct gpu_list *list, char *text)
{
    *text = '\0';
    for (int place = 0; place < list->count; place++)
        text += sprintf(text, "%s%s", place ? "," : "", machine->gpus[list->at[place]].uuid);
}

void visible_write_indices(const struct machine *machine, const struct gpu_list *list, char *text)
{
    struct gpu_list all = enumerate(machine, true);
    *text = '\0';
    for (int place = 0; place < list->count; place++)
        text += sprintf(text, "%s%d", place ? "," : "", gpu_list_place(&all, list->at[place]));
}

bool visible_write_first(const char *from, int count, char *text)
{
    char *end = text;
    *end = '\0';
    for (int place = 0; place < count; place++) {
        int length = from ? (int)MIN(strcspn(from, ","), VISIBLE_TEXT_SIZE) : 2;
        if (!length || end - text + length + 2 > VISIBLE_TEXT_SIZE)
            return false;
        if (from) {
            end += sprintf(end, "%s%.*s", place ? "," : "", length, from);
            from += length + (from[length] == ',');
        } else {
            end += sprintf(end, "%s%d", place ? "," : "", place);
        }
    }
    return true;
}
