#include "selector/signs/signs.h"

#include "common/text.h"
#include "selector/key.h"
#include <stdarg.h>
#include <stdio.h>

const struct sign_row sign_rows[] = {
    [SIGN_LIST_ORDER] = {.firm = true},
    [SIGN_OWN_LIST] = {.firm = true},
    [SIGN_PEER_LISTS] = {.firm = true},
    [SIGN_OPTION] = {true, DISPROOF_SUCCESS, "name no device"},
    [SIGN_SET_DEVICE] = {true, DISPROOF_NONE, "begin with device 0"},
    [SIGN_RANK] = {true, DISPROOF_NONE, "give its ranks one GPUSHIM_JOB"},
    [SIGN_NAMED] = {.disproof = DISPROOF_SUCCESS},
    [SIGN_NUMBER] = {.disproof = DISPROOF_KERNEL},
    [SIGN_MEMORY] = {.disproof = DISPROOF_CROWDED},
    [SIGN_COMPUTED] = {.disproof = DISPROOF_ENDED},
    [SIGN_TOO_LONG] = {.disproof = DISPROOF_OUTDONE},
};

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
    while (kind < SIGN_NONE && (!signs_have(signs, kind) || (only_firm && !sign_rows[kind].firm)))
        kind++;
    return kind;
}
