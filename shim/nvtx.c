/* The numbers and the layouts here are NVTX's binary interface with its tools, in versions 2 and 3. */
#include "shim/nvtx.h"

#include "common/spare_stack.h"
#include "profiler/collect/count/phases.h"
#include "shim/loader.h"
#include "shim/modules.h"
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

struct attributes {
    uint16_t version, size;
    uint32_t category, color_type, color, payload_type, reserved;
    uint64_t payload;
    enum { NARROW = 1, WIDE, REGISTERED } message_type;
    const void *message;
};

/* What push and pop return when there is no tool, so that the program sees no difference. */
enum { UNTRACKED = -2 };

/* The handle of every domain that is a library's. */
static const char ignored[] = "";

char *nvtx_tool_path(const void *caller)
{
    SPARE_STACK_IF_CRAMPED(nvtx_tool_path, caller);
    const char *timing = getenv("GPUSHIM_TIMING"); /* the options are not fixed until CUDA is used */
    if ((timing && strcasestr(timing, "off")) || modules_is_library(caller))
        return NULL;
    const char *path = modules_segment(ignored).path;
    if (spare_stack_cramped.is_left) /* NVTX is about to, and the first time takes the most stack */
        dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    return (char *)path;
}

static const char *to_utf8(const wchar_t *wide, char name[PHASES_NAME_SIZE])
{
    char *at = name;
    for (; wide && *wide && at < name + PHASES_NAME_SIZE - 4; wide++) {
        uint32_t code = (uint32_t)*wide & 0x1fffff;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *at++ = (char)((more ? 0xff80 >> more : 0) | code >> 6 * more);
        while (more--)
            *at++ = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    *at = '\0';
    return name;
}

static const char *name_in(const struct attributes *attributes, char room[PHASES_NAME_SIZE])
{
    if (!attributes || attributes->size < sizeof *attributes)
        return NULL;
    if (attributes->message_type == WIDE)
        return to_utf8(attributes->message, room);
    bool narrow = attributes->message_type == NARROW || attributes->message_type == REGISTERED;
    return narrow ? attributes->message : NULL;
}

static struct map texts; /* under LOCK_NVTX_TEXTS */

/* The handle of a domain or of a registered string is a lasting copy of its text. */
static const char *register_narrow(const void *domain, const char *text)
{
    enum { MOST_TEXTS = 1 << 16 };
    if (!text || domain == ignored || lock_any_held())
        return ignored;
    KEEP_ERRNO;
    uint64_t hash = map_hash(0, text, strlen(text));
    lock_take(LOCK_NVTX_TEXTS);
    char *copy = map_find(&texts, hash, map_same_text, text);
    if (!copy && texts.count < MOST_TEXTS && (copy = strdup(text)))
        map_add(&texts, hash, copy);
    lock_release(LOCK_NVTX_TEXTS);
    return copy ? copy : ignored;
}

void nvtx_after_fork(void)
{
    texts = (struct map){0};
}

static const char *register_wide(const void *domain, const wchar_t *text)
{
    return register_narrow(domain, to_utf8(text, (char[PHASES_NAME_SIZE]){0}));
}

static const char *create_domain(const char *name)
{
    static const char *const libraries[] = {"NCCL",  "CCCL",     "CUB",     "thrust",  "cuBLAS", "cuBLASLt",
                                            "cuDNN", "TensorRT", "NVSHMEM", "libcudf", "librmm"};
    /* XLA describes every operation, at some cost, unless it is refused its domain. */
    if (!name || !strcmp(name, "TSL"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (!strcasecmp(name, libraries[i]))
            return ignored;
    return register_narrow(NULL, name);
}

static const char *create_wide_domain(const wchar_t *name)
{
    return create_domain(to_utf8(name, (char[PHASES_NAME_SIZE]){0}));
}

static int push_named(const void *domain, const char *name)
{
    SPARE_STACK_IF_CRAMPED(push_named, domain, name);
    KEEP_ERRNO;
    phases_push(domain, name);
    return UNTRACKED;
}

static HOT int push_in(const void *domain, const struct attributes *attributes)
{
    char room[PHASES_NAME_SIZE];
    return domain == ignored ? UNTRACKED : push_named(domain, name_in(attributes, room));
}

static HOT int pop_in(const void *domain)
{
    SPARE_STACK_IF_CRAMPED(pop_in, domain);
    KEEP_ERRNO;
    if (domain != ignored)
        phases_pop(domain);
    return UNTRACKED;
}

static uint64_t start_narrow(const char *name)
{
    SPARE_STACK_IF_CRAMPED(start_narrow, name);
    KEEP_ERRNO;
    return phases_start(name);
}

static uint64_t start_in(const void *domain, const struct attributes *attributes)
{
    char room[PHASES_NAME_SIZE];
    return domain == ignored ? 0 : start_narrow(name_in(attributes, room));
}

static void end(uint64_t id)
{
    SPARE_STACK_IF_CRAMPED(end, id);
    KEEP_ERRNO;
    if (id)
        phases_end(id);
}

static void end_in(const void *domain UNUSED, uint64_t id)
{
    end(id);
}

static int push(const struct attributes *attributes)
{
    return push_in(NULL, attributes);
}

static int push_narrow(const char *name)
{
    return push_named(NULL, name);
}

static int push_wide(const wchar_t *name)
{
    return push_narrow(to_utf8(name, (char[PHASES_NAME_SIZE]){0}));
}

static int pop(void)
{
    return pop_in(NULL);
}

static uint64_t start(const struct attributes *attributes)
{
    return start_in(NULL, attributes);
}

static uint64_t start_wide(const wchar_t *name)
{
    return start_narrow(to_utf8(name, (char[PHASES_NAME_SIZE]){0}));
}

struct callbacks_table {
    size_t size;
    int (*get)(int module, void ****slots, unsigned *count);
};

EXPORT int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id)) /* NOLINT: NVTX's name */
{
    enum { CALLBACKS_TABLE = 1, CORE = 1, DOMAINS = 5 };
    static const struct {
        int module;
        unsigned slot;
        void *function;
    } callbacks[] = {
        {CORE, 4, start},
        {CORE, 5, start_narrow},
        {CORE, 6, start_wide},
        {CORE, 7, end},
        {CORE, 8, push},
        {CORE, 9, push_narrow},
        {CORE, 10, push_wide},
        {CORE, 11, pop},
        {DOMAINS, 2, start_in},
        {DOMAINS, 3, end_in},
        {DOMAINS, 4, push_in},
        {DOMAINS, 5, pop_in},
        {DOMAINS, 10, register_narrow},
        {DOMAINS, 11, register_wide},
        {DOMAINS, 12, create_domain},
        {DOMAINS, 13, create_wide_domain},
    };
    loader_note_use();
    const struct callbacks_table *table = get_table(CALLBACKS_TABLE);
    for (size_t i = 0; table && i < COUNT_OF(callbacks); i++) {
        void ***slots;
        unsigned count;
        if (table->get(callbacks[i].module, &slots, &count) && callbacks[i].slot < count &&
            slots[callbacks[i].slot])
            *slots[callbacks[i].slot] = callbacks[i].function;
    }
    return table != NULL;
}

/* We take no extension. Without this, NVTX's search for it would leave an error for the program's dlerror. */
EXPORT int InitializeInjectionNvtxExtension(void *module UNUSED) /* NOLINT: NVTX's name */
{
    return 0;
}
