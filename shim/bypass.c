#include "shim/bypass.h"

#include "common/lock.h"
#include "profiler/collect/stacks/peek.h"
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A module's tables come before its large arrays, if it has any. Reading this much takes a few milliseconds.
 */
enum { MOST_PAGES = 4096 };

struct change {
    const void *from, *to;
    struct segment constant; /* what the loader has made read-only */
};

static void *at(uintptr_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The kernel ORs the word with 0, which changes nothing, and fails where that would fault. The program or
 * another tool may have made a constant page writable, and would count on its staying so. */
static bool is_writable(void *word)
{
    return syscall(SYS_futex, &(int){0}, FUTEX_WAKE_OP_PRIVATE, 0, NULL, word,
                   FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_LT, 0)) >= 0;
}

/* Other threads may be calling through the word, and either address serves them. */
__attribute__((no_sanitize("address", "thread"))) static bool change_word(const void **word,
                                                                          const struct change *change)
{
    const void *seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    if (LIKELY(seen != change->from))
        return false;
    size_t size = (size_t)getpagesize();
    void *page = at((uintptr_t)word / size * size);
    bool opens = !is_writable((void *)word);
    if (opens && ((uintptr_t)word - change->constant.start >= change->constant.size ||
                  mprotect(page, size, PROT_READ | PROT_WRITE)))
        return false;
    bool changed =
        __atomic_compare_exchange_n(word, &seen, change->to, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
    if (opens)
        mprotect(page, size, PROT_READ);
    return changed;
}

__attribute__((no_sanitize("address", "thread"))) static void change_page(uintptr_t page, size_t size,
                                                                          const struct change *change)
{
    const void *from = change->from;
#pragma GCC unroll 8
    for (const void **word = at(page); word < (const void **)at(page + size); word++)
        if (UNLIKELY(__atomic_load_n(word, __ATOMIC_RELAXED) == from))
            change_word(word, change);
}

/* A page that has never been touched holds no address, and the program may have put a guard on any. mincore()
 * would say the same, but a seccomp filter may kill for that. The calls are bare, since the C library's are
 * points of cancellation. */
static void change_segment(struct segment segment, const struct change *change)
{
    enum { IN_MEMORY_OR_SWAP_AT = 62 };
    static uint64_t states[MOST_PAGES];
    size_t size = (size_t)getpagesize();
    uintptr_t first = segment.start / size;
    size_t pages = MIN((segment.start + segment.size + size - 1) / size - first, MOST_PAGES);
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    long got = syscall(SYS_pread64, file, states, pages * sizeof *states, first * sizeof *states);
    syscall(SYS_close, file);
    for (size_t i = 0; i < (size_t)MAX(got, 0) / sizeof *states; i++)
        if (states[i] >> IN_MEMORY_OR_SWAP_AT && peek(PEEK_CHECKED, &(char){0}, (first + i) * size, 1))
            change_page((first + i) * size, size, change);
}

void bypass_redirect(const void *address, const void *from, const void *to)
{
    struct module_data data = modules_data(address);
    lock_take(LOCK_BYPASS);
    for (size_t i = 0; from && i < COUNT_OF(data.parts) && data.parts[i].size; i++)
        change_segment(data.parts[i], &(struct change){from, to, data.constant});
    lock_release(LOCK_BYPASS);
}

bool bypass_change(void **word, const void *from, const void *to, struct segment constant)
{
    lock_take(LOCK_BYPASS);
    bool changed = change_word((const void **)word, &(struct change){from, to, constant});
    lock_release(LOCK_BYPASS);
    return changed;
}
