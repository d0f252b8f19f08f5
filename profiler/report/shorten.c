#include "profiler/report/name.h"

#include "profiler/report/table.h"

char *name_short(const char *symbol, int width)
{
    char *name = name_demangle(symbol);
    return name && width ? table_cut(name, width) : name;
}
