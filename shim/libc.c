/* The C library functions that the shim stands in for: dlsym, dladdr, dlclose and getenv. Any thread, and
 * valid before any constructor has run. */
#include "common/message.h"
#include "common/spare_stack.h"
#include "shim/binding.h"
#include "shim/loader.h"
#include "shim/modules.h"
#include "shim/nvtx.h"
#include "shim/process.h"
#include "shim/unseen.h"
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static HOT_DATA char *(*next_getenv)(const char *name);
static HOT_DATA const void *earlier_dlsym; /* of a module ahead of us, or NULL */

/* What the real dlsym would give this caller, where we can tell. RTLD_NEXT from a module after us is an
 * interposer asking for the real function. */
static void *find_real(void *handle, const char *symbol, const void *caller)
{
    if (handle == RTLD_NEXT && !modules_we_are_next(caller, symbol))
        return NULL;
    void *real = loader_dlsym(handle, symbol);
    return real || handle != RTLD_DEFAULT ? real : binding_look_up_from(caller, symbol, NULL);
}

/* The wrapper for what this look-up finds, or NULL to leave it to the real dlsym. */
static void *find_wrapper(void *handle, const char *symbol, const void *caller)
{
    SPARE_STACK_IF_CRAMPED(find_wrapper, handle, symbol, caller);
    KEEP_ERRNO;
    void *real = NULL, *wrapper = NULL;
    for (struct library *const *each = libraries; *each && !wrapper && !loader_is_spare(); each++) {
        struct library *library = *each;
        unsigned index = library_search(library, symbol);
        if ((library->is_driver && !library->by_pointer) ||
            strcmp(library_symbol(library, index), symbol) != 0)
            continue;
        if (!real && !(real = find_real(handle, symbol, caller)))
            break;
        void *given = binding_hand_out(library, index, real);
        wrapper = given == real ? NULL : given;
    }
    if (unseen_is_graph_symbol(symbol) && !loader_is_spare() && (real = find_real(handle, symbol, caller)) &&
        modules_define_at(real, "cuInit", NULL).count)
        wrapper = unseen_hand_out(real);
    return wrapper;
}

/* Returned in two registers. */
struct route {
    dlsym_function *jump; /* where dlsym goes on, or NULL */
    void *result;
};

EARLY __attribute__((used)) struct route libc_route(void *handle, const char *symbol, const void *caller)
{
    bool likely_cuda = symbol && ((symbol[0] == 'c' && symbol[1] == 'u') ||
                                  (symbol[0] == 'n' && (symbol[1] == 'c' || symbol[1] == 'v')));
    /* A sanitizer asks for the next cuserid before anything else may run. */
    bool too_early = handle == RTLD_NEXT && !__atomic_load_n(&next_getenv, __ATOMIC_RELAXED);
    void *wrapper =
        likely_cuda && !too_early && !loader_is_ours(caller) ? find_wrapper(handle, symbol, caller) : NULL;
    return (struct route){wrapper ? NULL : loader_next_dlsym(), wrapper};
}

/* glibc takes the scope of RTLD_DEFAULT and RTLD_NEXT from the return address. So ours must jump to it, not
 * call it, and C cannot promise that. */
#ifdef __x86_64__
#define DLSYM_BODY                                 \
    "endbr64\n"                                    \
    "mov (%rsp), %rdx\n"                           \
    "sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n"  \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n"       \
    "call libc_route\n"                            \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n"       \
    "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" \
    "test %rax, %rax\n jz 1f\n jmp *%rax\n"        \
    "1: mov %rdx, %rax\n ret\n"
#elif defined __aarch64__
#define DLSYM_BODY                                                              \
    "hint 34\n"                                                                 \
    "stp x29, x30, [sp, -32]!\n .cfi_def_cfa_offset 32\n .cfi_offset 30, -24\n" \
    "stp x0, x1, [sp, 16]\n"                                                    \
    "mov x2, x30\n bl libc_route\n"                                             \
    "mov x16, x0\n mov x17, x1\n"                                               \
    "ldp x0, x1, [sp, 16]\n"                                                    \
    "ldp x29, x30, [sp], 32\n .cfi_def_cfa_offset 0\n .cfi_restore 30\n"        \
    "cbz x16, 1f\n br x16\n"                                                    \
    "1: mov x0, x17\n ret\n"
#else
#error "gpushim supports x86-64 and aarch64"
#endif
__asm__(".pushsection .text\n .p2align 4\n .globl dlsym\n .type dlsym, %function\n"
        "dlsym:\n .cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n .size dlsym, . - dlsym\n .popsection");

EXPORT int dlclose(void *handle)
{
    int result = loader_dlclose(handle);
    KEEP_ERRNO;
    if (loader_is_in_use())
        binding_forget_unloaded();
    return result;
}

/* Programs find where a library is installed by asking about one of its functions. */
EXPORT int dladdr(const void *address, Dl_info *info)
{
    void *module; /* dladdr1 is the same function under a name that we leave alone */
    int found = dladdr1(unseen_behind(address) ?: address, info, &module, RTLD_DL_LINKMAP);
    if (!found || !loader_is_ours(address) || info->dli_saddr != address)
        return found;
    void *real = binding_behind(address, info->dli_sname, __builtin_return_address(0));
    return real ? dladdr1(real, info, &module, RTLD_DL_LINKMAP) : found;
}

/* Not on first use: an allocator may call getenv while it starts, and dlsym may allocate. */
__attribute__((constructor)) static void find_getenv(void)
{
    const void *first = loader_dlsym(RTLD_DEFAULT, "dlsym");
    PUBLISH(earlier_dlsym, loader_is_ours(first) || loader_is_spare() ? NULL : first);
    __atomic_store_n(&next_getenv, loader_dlsym(RTLD_NEXT, "getenv"), __ATOMIC_RELAXED);
}

/* The driver reads its list of devices in cuInit, also if a dlsym ahead of ours has led that call past us.
 * No other program comes here, since this takes the loader's lock, which a fork's child may never get. */
static void check_driver_start(const void *caller)
{
    SPARE_STACK_IF_CRAMPED(check_driver_start, caller);
    static bool said;
    KEEP_ERRNO;
    if (!loader_has_seen_init() && modules_define_at(caller, "cuInit", NULL).count) {
        struct segment first = modules_segment(earlier_dlsym);
        if (first.before_us && process_is_active() && !__atomic_exchange_n(&said, true, __ATOMIC_RELAXED))
            message("no GPU is chosen and no GPU work is measured, because the dlsym of %s hides the driver. "
                    "Put libgpushim.so first in LD_PRELOAD",
                    *first.path ? first.path : "the program");
    }
}

HOT EARLY EXPORT char *getenv(const char *name)
{
    if (UNLIKELY(loader_devices) && !strcmp(name, "CUDA_VISIBLE_DEVICES"))
        return (char *)loader_devices;
    char *(*next)(const char *) = __atomic_load_n(&next_getenv, __ATOMIC_RELAXED);
    if (next) {
        if (UNLIKELY(OBSERVE(earlier_dlsym)) && !strcmp(name, "CUDA_VISIBLE_DEVICES"))
            check_driver_start(__builtin_return_address(0));
        char *value = next(name);
        bool for_nvtx = !value && name[0] == 'N' && !strcmp(name, NVTX_TOOL_VARIABLE);
        return UNLIKELY(for_nvtx) ? nvtx_tool_path(__builtin_return_address(0)) : value;
    }
    for (char **variable = environ; variable && *variable && *name; variable++) {
        size_t at = 0;
        while (name[at] && name[at] == (*variable)[at])
            at++;
        if (!name[at] && (*variable)[at] == '=')
            return *variable + at + 1;
    }
    return NULL;
}
