#include "selector/signs/arguments.h"

#include "common/macros.h"
#include "common/options.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 1000 };

uint64_t arguments_read_list(const char *value, int limit)
{
    char list[32];
    snprintf(list, sizeof list, "%.*s", (int)strcspn(value, "\n"), value);
    const char *at = list + strspn(list, " [(\"'");
    uint64_t numbers = mentions_read_numbers(&at, limit);
    return at[strspn(at, " \r,])\"'")] ? 0 : numbers;
}

/* A digit for each task, as in "0011". */
static uint64_t read_digits(const char *value, size_t length, int limit)
{
    uint64_t numbers = 0;
    for (size_t i = 0; i < length; i++) {
        if (value[i] < '0' || value[i] > '9' || value[i] - '0' >= limit)
            return 0;
        numbers |= UINT64_C(1) << (value[i] - '0');
    }
    return numbers;
}

uint64_t arguments_read_loosely(const char *value, int limit, bool by_digit)
{
    size_t length = strcspn(value, "\n");
    const char *colon = memrchr(value, ':', length);
    bool shares = memchr(value, ',', length) && strspn(value, DIGITS ".,") == length;
    return (by_digit ? read_digits(value, length, limit) : 0)
               ?: arguments_read_list(colon ? colon + 1 : value, MIN(limit + 1, MAX_GPUS)) ?: shares ? 2 : 0;
}

uint64_t arguments_read_tagged(const char *value, int limit)
{
    value = (const char *)memrchr(value, '=', strcspn(value, "\n")) ?: value;
    value += *value == '=';
    size_t tag = !strncasecmp(value, "cuda", 4) ? 4 : !strncasecmp(value, "gpu", 3) ? 3 : 0;
    return tag ? arguments_read_list(value + tag, limit) : 0;
}

bool arguments_next(const char **at, struct argument *argument)
{
    bool continues = argument->option && argument->option[argument->length - 1] == 's' &&
                     argument->value[-1] == '\n' && strspn(argument->value, DIGITS);
    argument->option = continues ? argument->option : NULL;
    while (argument->position < MOST_ARGUMENTS && (*at = strchr(*at, '\n'))) {
        const char *word = ++*at;
        size_t length = strcspn(word, "=\n");
        bool dashed =
            (*word == '-' || *word == '+') && length > strspn(word, "-+") && !strchr(DIGITS ".", word[1]);
        if (dashed && word[1] != '-' && length > 2 && strspn(word + 2, DIGITS ",") == length - 2)
            length = 2; /* as in -d1 */
        argument->position++;
        argument->value = word;
        if (!dashed && word[length] != '=')
            return true;
        argument->option = word;
        argument->length = length;
        argument->value = word + length + (word[length] == '=');
        if (word[length] && word[length] != '\n')
            return true;
    }
    return false;
}

enum name_kind arguments_meaning(const struct argument *argument)
{
    return argument->option ? names_classify(argument->option, argument->length) : NAME_UNKNOWN;
}

struct counts arguments_count(const char *arguments)
{
    struct counts counts = {-1, 0, 1};
    for (struct argument argument = {0}; arguments_next(&arguments, &argument);) {
        enum name_kind kind = strspn(argument.value, DIGITS) ? arguments_meaning(&argument) : NAME_OTHER;
        int number = (int)MIN(strtoul(argument.value, NULL, 10), INT16_MAX);
        counts.rank = kind == NAME_RANK ? number : counts.rank;
        counts.ranks = kind == NAME_RANKS ? number : counts.ranks;
        counts.cards = kind == NAME_CARDS && number ? MIN(counts.cards * number, MAX_GPUS) : counts.cards;
    }
    return counts;
}
