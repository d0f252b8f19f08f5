#include "shim/library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *after(const char *text)
{
    return text + strlen(text) + 1;
}

struct description library_describe(const struct library *library, unsigned index)
{
    const char *symbol = library->texts + library->offsets[index], *name = after(symbol),
               *flags = after(name);
    const char *slot = strchr(flags, '#');
    return (struct description){.symbol = symbol,
                                .name = name,
                                .returns_status = strchr(flags, 's'),
                                .is_getter = strchr(flags, 'g'),
                                .cannot_block = strchr(flags, 'n'),
                                .slot = slot ? (int)strtol(slot + 1, NULL, 10) : -1,
                                .is_sized = strchr(flags, 'z'),
                                .launches = strchr(flags, 'k'),
                                .legacy = strchr(flags, 'l'),
                                .parameters = after(flags)};
}

unsigned library_search(const struct library *library, const char *symbol)
{
    unsigned low = 0, high = library->count;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (strcmp(library_symbol(library, middle), symbol) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const char *library_status_name(const struct library *library, int status, char spare[24])
{
    const int *value = library->status_values;
    for (const char *name = library->status_names; *name; name = after(name))
        if (*value++ == status)
            return name;
    snprintf(spare, 24, "error %d", status);
    return spare;
}
