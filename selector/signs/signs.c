#include "selector/signs/signs.h"

#include "common/text.h"
#include "selector/key.h"
#include <stdarg.h>
#include <stdio.h>

void signs_add(struct signs *signs, enum sign_kind kind, uint64_t devices, uint64_t place, const char *format,
               ...)
{
    struct sign *sign = &signs->of[kind];
    /* Of several, one that points above 0 tells the most. */
    if (!*sign->words || (sign->devices <= 1 && devices > 1)) {
        va_list values;
        va_start(values, format);
        vsnprintf(sign->words, sizeof sign->words, format, values);
        va_end(values);
        text_clean(sign->words);
    }
    sign->devices |= devices;
    sign->key += key_add(place, devices);
    sign->place += key_add(place, 0);
}

enum sign_kind signs_strongest(const struct signs *signs, bool only_firm)
{
    enum sign_kind kind = 0;
    while (kind < SIGN_NONE && (!signs_have(signs, kind) || (only_firm && kind >= SIGN_NAMED)))
        kind++;
    return kind;
}
