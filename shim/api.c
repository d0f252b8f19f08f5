/* Prepares a function on its first call. Any thread; allocates; takes no lock. */
#include "shim/hook.h"

#include "common/patterns.h"
#include "profiler/collect/lasting.h"
#include "shim/loader.h"
#include "shim/short_path.h"
#include "shim/tracing.h"
#include <string.h>

/* The first three read a call's time, so their `after` hooks must be the last. */
const struct hook *const hook_tables[] = {
    hooks_tracing,   hooks_journal, hooks_callers, hooks_route,   hooks_start,      hooks_context,
    hooks_timing,    hooks_limits,  hooks_memory,  hooks_handles, hooks_call_sizes, hooks_collectives,
    hooks_transfers, hooks_graphs,  hooks_waits,   hooks_work,    hooks_nvml,       NULL};

/* Copies the next of the words that `separator` joins, and moves *list past it. */
static bool next_word(const char **list, char separator, char word[64])
{
    size_t length = (size_t)(strchrnul(*list, separator) - *list);
    *(char *)mempcpy(word, *list, MIN(length, 63)) = '\0';
    *list += length + ((*list)[length] != '\0');
    return length;
}

static uint8_t position_of(const char *choices, const char *parameters)
{
    for (char choice[64]; next_word(&choices, '|', choice);) {
        const char *rest = parameters;
        char parameter[64];
        for (uint8_t position = 1; next_word(&rest, ' ', parameter); position++)
            if (!strcmp(parameter + 1, choice))
                return position;
    }
    return 0;
}

bool hook_matches(const struct hook *hook, const struct description *function, struct attached_hook *attached)
{
    if (!patterns_match(hook->functions, function->name) || (function->legacy && *hook->parameters))
        return false;
    *attached = (struct attached_hook){hook};
    const char *wanted = hook->parameters;
    char choices[64];
    for (uint8_t *position = attached->positions; next_word(&wanted, ' ', choices); position++) {
        char *optional = strchr(choices, '?');
        if (optional)
            *optional = '\0';
        if (!(*position = position_of(choices, function->parameters)) && !optional)
            return false;
    }
    return true;
}

bool hook_always(void)
{
    return true;
}

static bool is_profiling(void)
{
    return options_get()->timing != TIMING_OFF;
}

static bool sees_every_call(void)
{
    const struct options *options = options_get();
    return options->timing == TIMING_ALL || *options->log || *options->trace || options->stacks;
}

static bool yields(const struct hook *hook, const struct attached_hook *earlier, uint8_t count)
{
    while (hook->is_fallback && count--)
        if (earlier[count].hook->after == hook->after)
            return true;
    return false;
}

static uint8_t find_hooks(const struct description *function, bool watched_only, struct attached_hook *hooks)
{
    uint8_t count = 0;
    for (size_t i = 0; hook_tables[i]; i++)
        for (const struct hook *hook = hook_tables[i]; hook->functions && count < HOOK_MOST_A_FUNCTION;
             hook++)
            count += (!watched_only || hook->wanted == hook_always) && !yields(hook, hooks, count) &&
                     hook_matches(hook, function, &hooks[count]) &&
                     (hook->wanted ? hook->wanted() : is_profiling());
    return count;
}

static bool has_hook(const struct attached_hook *hooks, uint8_t count, unsigned short_path_kind)
{
    while (count--)
        if (hooks[count].hook->short_path == short_path_kind)
            return true;
    return false;
}

struct api *api_prepare(struct library *library, unsigned index)
{
    static uint32_t next_id;
    if (loader_is_spare())
        return NULL;
    KEEP_ERRNO;
    struct description function = library_describe(library, index);
    /* Looking up a function is not using CUDA, and must not fix the options as a first call does. */
    bool watched_only = !library->counted || !strcmp(function.name, "cuGetProcAddress");
    struct attached_hook hooks[HOOK_MOST_A_FUNCTION];
    uint8_t count = find_hooks(&function, watched_only, hooks);
    bool is_sampled = function.cannot_block && !watched_only && is_profiling() && !sees_every_call();
    bool destroys =
        count && patterns_match(HOOK_STREAM_DESTROYERS " " HOOK_CONTEXT_DESTROYERS, function.name);
    struct api *api = lasting_new(sizeof *api + count * sizeof *hooks), *first = NULL;
    if (api) {
        *api = (struct api){
            .callee = {function.name, library->name, __atomic_fetch_add(&next_id, 1, __ATOMIC_RELAXED),
                       is_sampled},
            .library = library,
            .description = function,
            .counted = !watched_only && is_profiling(),
            .has_short_path = function.slot >= 0 && is_sampled && !has_hook(hooks, count, HOOK_SEES_ALL),
            .minds_contexts = has_hook(hooks, count, HOOK_MINDS_CONTEXTS),
            .destroys = destroys,
            .per_thread = strstr(function.symbol, "_ptsz") || strstr(function.symbol, "_ptds"),
            .level = library->is_driver ? INSIDE_DRIVER | INSIDE_CALL : INSIDE_CALL,
            .hook_count = count,
        };
        memcpy(api->hooks, hooks, count * sizeof *hooks);
        /* A profiler detaches CUPTI from inside another call. */
        PUBLISH(library->passes[index], destroys || !strcmp(library->name, "cupti") ? 0
                                        : library->is_driver && count               ? INSIDE_DRIVER
                                                                                    : INSIDE_CALL);
        __atomic_compare_exchange_n(&library->apis[index], &first, api, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE);
        api = tracing_adopt(&library->apis[index]);
    }
    return api;
}
