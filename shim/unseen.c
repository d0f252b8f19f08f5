#include "shim/unseen.h"

#include "common/patterns.h"
#include "profiler/collect/cuda/driver.h"
#include "shim/library.h"
#include "shim/loader.h"
#include "shim/modules.h"
#include <string.h>

#define STUBS 64
#define STUB_BYTES 32

__attribute__((used)) void *unseen_targets[STUBS];
extern HIDDEN char unseen_stubs[STUBS][STUB_BYTES];

/* A stub leaves the stack alone, and every register that can hold an argument. */
#ifdef __x86_64__
#define STUB_BODY                                    \
    "endbr64\n"                                      \
    "movb $1, driver_has_unseen_graph_calls(%rip)\n" \
    "jmp *unseen_targets + .Loffset(%rip)\n"
#else
#define STUB_BODY                                            \
    "hint 34\n"                                              \
    "adrp x16, driver_has_unseen_graph_calls\n mov w17, 1\n" \
    "strb w17, [x16, :lo12:driver_has_unseen_graph_calls]\n" \
    "adrp x16, unseen_targets + .Loffset\n"                  \
    "ldr x16, [x16, :lo12:unseen_targets + .Loffset]\n br x16\n"
#endif
#define QUOTE(text) #text
#define NUMBER(macro) QUOTE(macro)
#define ALIGN ".balign " NUMBER(STUB_BYTES) "\n"
#define EACH_STUB ".set .Loffset, 0\n .rept " NUMBER(STUBS) "\n"
__asm__(".pushsection .text\n" ALIGN ".globl unseen_stubs\n .hidden unseen_stubs\n"
        "unseen_stubs:\n .cfi_startproc\n" EACH_STUB STUB_BODY ALIGN ".set .Loffset, .Loffset + 8\n .endr\n"
        ".cfi_endproc\n .popsection");

/* A child's graph is got in order to be changed. */
bool unseen_touches_graphs(const char *name)
{
    return patterns_match("!cuGraphics* cuGraph*GetGraph* !cu*Get* cu*Graph* cuStream*apture*", name);
}

bool unseen_is_graph_symbol(const char *symbol)
{
    const struct library *wrapped = libraries[0]; /* the driver */
    return symbol[0] == 'c' && unseen_touches_graphs(symbol) &&
           strcmp(library_symbol(wrapped, library_search(wrapped, symbol)), symbol) != 0;
}

/* Where no stub is left, asking counts as calling. */
void *unseen_hand_out(void *real)
{
    if (loader_is_ours(real))
        return real;
    for (int i = 0; i < STUBS; i++) {
        void *target = NULL;
        __atomic_compare_exchange_n(&unseen_targets[i], &target, real, false, __ATOMIC_ACQ_REL,
                                    __ATOMIC_ACQUIRE);
        if (!target || target == real)
            return unseen_stubs[i];
    }
    PUBLISH(driver_has_unseen_graph_calls, true);
    return real;
}

void *unseen_behind(const void *address)
{
    uintptr_t offset = (uintptr_t)address - (uintptr_t)unseen_stubs;
    return offset < sizeof unseen_stubs ? OBSERVE(unseen_targets[offset / STUB_BYTES]) : NULL;
}

static void note_link(const char *symbol)
{
    if (unseen_is_graph_symbol(symbol))
        PUBLISH(driver_has_unseen_graph_calls, true);
}

void unseen_check_links(void)
{
    if (!OBSERVE(driver_has_unseen_graph_calls))
        modules_list_new_imports(note_link);
}
