#include "cli/flags.h"

#include "common/message.h"
#include <argp.h>
#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

void flags_refuse(const char *flag, const char *value, const char *accepted)
{
    message("--%s \"%.80s\" is not valid; accepted: %s", flag, value, accepted);
    exit(argp_err_exit_status);
}

char *flags_trim(char *value)
{
    for (char *end = value + strlen(value); end > value && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return value + strspn(value, " \t");
}

static int read_number(const char *flag, const char *value, const char *accepted)
{
    char *end;
    long number = strtol(value, &end, 10);
    if (*end || number < 1 || number > INT_MAX)
        flags_refuse(flag, value, accepted);
    return (int)number;
}

int flags_number(const char *flag, char *value)
{
    return read_number(flag, flags_trim(value), "a whole number above 0");
}

size_t flags_limit(char *value)
{
    value = flags_trim(value);
    return strcasecmp(value, "all") ? (size_t)read_number("limit", value, "a number of rows, or all")
                                    : SIZE_MAX;
}
