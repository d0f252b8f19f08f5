#include "common/spare_stack.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    CRAMPED_BYTES = 128 << 10, /* which leaves NVML and the driver three times what we take */
    SPARE_BYTES = 512 << 10,   /* a handler of the program's may come to run on it */
    GUARD_BYTES = 64 << 10,    /* a whole page on any machine */
    ARGUMENTS = 5,
};

THREAD_LOCAL struct cramped spare_stack_cramped = {0, UINTPTR_MAX};

static char *unused[8];

/* With a `top` of NULL it stays where it is. */
HIDDEN uintptr_t spare_stack_switch(const uintptr_t arguments[ARGUMENTS], void *function, char *top);

#ifdef __x86_64__
#define SWITCH_BODY                                                 \
    "endbr64\n"                                                     \
    "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"  \
    "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"                 \
    "test %rdx, %rdx\n cmovnz %rdx, %rsp\n mov %rsi, %rax\n"        \
    "mov 32(%rdi), %r8\n mov 24(%rdi), %rcx\n mov 16(%rdi), %rdx\n" \
    "mov 8(%rdi), %rsi\n mov (%rdi), %rdi\n"                        \
    "call *%rax\n"                                                  \
    "leave\n .cfi_def_cfa %rsp, 8\n ret\n"
#else
#define SWITCH_BODY                                                                                   \
    "hint 34\n"                                                                                       \
    "stp x29, x30, [sp, -16]!\n .cfi_def_cfa_offset 16\n .cfi_offset 29, -16\n .cfi_offset 30, -8\n"  \
    "mov x29, sp\n .cfi_def_cfa_register 29\n"                                                        \
    "cbz x2, 1f\n mov sp, x2\n 1: mov x16, x1\n"                                                      \
    "ldr x4, [x0, 32]\n ldp x2, x3, [x0, 16]\n ldp x0, x1, [x0]\n"                                    \
    "blr x16\n"                                                                                       \
    "mov sp, x29\n ldp x29, x30, [sp], 16\n .cfi_def_cfa 31, 0\n .cfi_restore 29\n .cfi_restore 30\n" \
    "ret\n"
#endif
__asm__(".pushsection .text\n .p2align 4\n .globl spare_stack_switch\n .hidden spare_stack_switch\n"
        ".type spare_stack_switch, %function\n spare_stack_switch:\n .cfi_startproc\n" SWITCH_BODY
        ".cfi_endproc\n .size spare_stack_switch, . - spare_stack_switch\n .popsection");

/* For the main thread, pthread_getattr_np() would read all of /proc/self/maps. The program's name lies at the
 * top of its stack, and no other stack lies as near to that as this. */
static struct cramped find_cramped(void)
{
    enum { NEAR_BYTES = 64 << 20 };
    struct rlimit limit = {0};
    getrlimit(RLIMIT_STACK, &limit);
    size_t size = MIN(limit.rlim_cur, NEAR_BYTES);
    uintptr_t start = getauxval(AT_EXECFN) - size;
    if ((uintptr_t)__builtin_frame_address(0) - start >= size) {
        pthread_attr_t attributes;
        void *lowest = NULL;
        if (pthread_getattr_np(pthread_self(), &attributes))
            return (struct cramped){0};
        pthread_attr_getstack(&attributes, &lowest, &size);
        pthread_attr_destroy(&attributes);
        start = (uintptr_t)lowest;
    }
    return (struct cramped){start, MIN(size, CRAMPED_BYTES)};
}

/* NULL if memory ran out. */
static char *take(void)
{
    char *stack = NULL;
    for (size_t i = 0; i < COUNT_OF(unused) && !stack; i++)
        stack = __atomic_exchange_n(&unused[i], NULL, __ATOMIC_ACQ_REL);
    if (stack)
        return stack;
    stack = mmap(NULL, SPARE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED)
        return NULL;
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    return stack;
}

static void put_back(char *stack)
{
    for (size_t i = 0; i < COUNT_OF(unused) && stack; i++)
        stack = __atomic_exchange_n(&unused[i], stack, __ATOMIC_ACQ_REL);
    if (stack)
        munmap(stack, SPARE_BYTES);
}

bool spare_stack_may_be_needed_at_exit(void)
{
    stack_t signals;
    return spare_stack_may_be_needed() ||
           (!spare_stack_cramped.is_left && !sigaltstack(NULL, &signals) && signals.ss_flags & SS_ONSTACK);
}

uintptr_t spare_stack_call(void *function, ...)
{
    uintptr_t arguments[ARGUMENTS];
    va_list list;
    va_start(list, function);
    for (int i = 0; i < ARGUMENTS; i++) /* those that were not given are registers that nobody will read */
        arguments[i] = va_arg(list, uintptr_t);
    va_end(list);
    int saved = errno;
    if (spare_stack_cramped.size == UINTPTR_MAX) {
        spare_stack_cramped.size = 0; /* an allocator or a handler may come back in */
        spare_stack_cramped = find_cramped();
    }
    struct cramped own = spare_stack_cramped;
    bool is_needed = spare_stack_may_be_needed_at_exit();
    char *stack = is_needed ? take() : NULL;
    if (is_needed)
        spare_stack_cramped = (struct cramped){.is_left = true};
    errno = saved;
    uintptr_t result = spare_stack_switch(arguments, function, stack ? stack + SPARE_BYTES : NULL);
    spare_stack_cramped = own;
    put_back(stack);
    return result;
}
