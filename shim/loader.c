#include "shim/loader.h"

#include "shim/binding.h"
#include "shim/modules.h"
#include "shim/nvtx.h"
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Sanitizer run-times call these functions before they are ready to check anything. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_function(void *handle, const char *symbol);

static dlsym_function *next_dlsym;
static char *(*next_getenv)(const char *name);
static bool in_use;

static THREAD_LOCAL const char *devices;

/* dlsym can only be found through dlvsym, by the oldest version of the architecture, which glibc keeps. That
 * one then finds the dlsym of any preload after us. */
EARLY static dlsym_function *find_dlsym(void)
{
    dlsym_function *found = __atomic_load_n(&next_dlsym, __ATOMIC_RELAXED);
    if (LIKELY(found))
        return found;
#ifdef __x86_64__
    found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#else
    found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#endif
    found = found(RTLD_NEXT, "dlsym");
    __atomic_store_n(&next_dlsym, found, __ATOMIC_RELAXED);
    return found;
}

EARLY void *loader_dlsym(void *handle, const char *symbol)
{
    void *found = find_dlsym()(handle, symbol);
    __asm__ volatile(""); /* no tail call: RTLD_NEXT must count from the shim, whoever called this */
    return found;
}

EARLY bool loader_is_ours(const void *address)
{
    extern const char __ehdr_start[] __attribute__((visibility("hidden"))); /* NOLINT: the linker's name */
    extern const char __etext[] __attribute__((visibility("hidden")));      /* NOLINT: the linker's name */
    return (uintptr_t)address - (uintptr_t)__ehdr_start < (uintptr_t)__etext - (uintptr_t)__ehdr_start;
}

/* Every copy of the shim refers to the first one's. */
EXPORT bool (*volatile gpushim_first_copy)(const void *) = loader_is_ours;

bool loader_is_spare(void)
{
    return gpushim_first_copy != loader_is_ours;
}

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
    int saved = errno;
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
    errno = saved;
    return wrapper;
}

/* Returned in two registers. */
struct route {
    dlsym_function *jump; /* where dlsym goes on, or NULL */
    void *result;
};

EARLY __attribute__((used)) struct route loader_route(void *handle, const char *symbol, const void *caller)
{
    bool likely_cuda = symbol && ((symbol[0] == 'c' && symbol[1] == 'u') ||
                                  (symbol[0] == 'n' && (symbol[1] == 'c' || symbol[1] == 'v')));
    /* A sanitizer asks for the next cuserid before anything else may run. */
    bool too_early = handle == RTLD_NEXT && !__atomic_load_n(&next_getenv, __ATOMIC_RELAXED);
    void *wrapper =
        likely_cuda && !too_early && !loader_is_ours(caller) ? find_wrapper(handle, symbol, caller) : NULL;
    return (struct route){wrapper ? NULL : find_dlsym(), wrapper};
}

/* glibc takes the scope of RTLD_DEFAULT and RTLD_NEXT from the return address. So ours must jump to it, not
 * call it, and C cannot promise that. */
#ifdef __x86_64__
#define DLSYM_BODY                                 \
    "endbr64\n"                                    \
    "mov (%rsp), %rdx\n"                           \
    "sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n"  \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n"       \
    "call loader_route\n"                          \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n"       \
    "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" \
    "test %rax, %rax\n jz 1f\n jmp *%rax\n"        \
    "1: mov %rdx, %rax\n ret\n"
#elif defined __aarch64__
#define DLSYM_BODY                                                              \
    "hint 34\n"                                                                 \
    "stp x29, x30, [sp, -32]!\n .cfi_def_cfa_offset 32\n .cfi_offset 30, -24\n" \
    "stp x0, x1, [sp, 16]\n"                                                    \
    "mov x2, x30\n bl loader_route\n"                                           \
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

int loader_dlclose(void *handle)
{
    int (*next)(void *) = loader_dlsym(RTLD_NEXT, "dlclose");
    return next(handle);
}

void loader_note_use(void)
{
    PUBLISH(in_use, true);
}

bool loader_is_in_use(void)
{
    return OBSERVE(in_use);
}

EXPORT int dlclose(void *handle)
{
    int result = loader_dlclose(handle), saved = errno;
    if (loader_is_in_use())
        binding_forget_unloaded();
    errno = saved;
    return result;
}

/* Programs find where a library is installed by asking about one of its functions. */
EXPORT int dladdr(const void *address, Dl_info *info)
{
    void *module; /* dladdr1 is the same function under a name that we leave alone */
    int found = dladdr1(address, info, &module, RTLD_DL_LINKMAP);
    if (!found || !loader_is_ours(address) || info->dli_saddr != address)
        return found;
    void *real = binding_behind(address, info->dli_sname, __builtin_return_address(0));
    return real ? dladdr1(real, info, &module, RTLD_DL_LINKMAP) : found;
}

void loader_override_devices(const char *value)
{
    devices = value;
}

/* Not on first use: an allocator may call getenv while it starts, and dlsym may allocate. */
__attribute__((constructor)) static void find_getenv(void)
{
    __atomic_store_n(&next_getenv, loader_dlsym(RTLD_NEXT, "getenv"), __ATOMIC_RELAXED);
}

EARLY EXPORT char *getenv(const char *name)
{
    if (UNLIKELY(devices) && !strcmp(name, "CUDA_VISIBLE_DEVICES"))
        return (char *)devices;
    char *(*next)(const char *) = __atomic_load_n(&next_getenv, __ATOMIC_RELAXED);
    if (next) {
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

/* NOLINTBEGIN: the sanitizer's and the linker's names */
void __lsan_register_root_region(const void *start, size_t size) __attribute__((weak, visibility("default")));
extern void *__bss_start[] __attribute__((visibility("hidden")));
extern void *_end[] __attribute__((visibility("hidden")));
/* NOLINTEND */

/* A copy of our variables keeps alive whatever they point to. */
EARLY void loader_excuse_leaks(void *more)
{
    if (!__lsan_register_root_region)
        return;
    size_t count = ((uintptr_t)_end - (uintptr_t)__bss_start) / sizeof(void *),
           size = (count + 1) * sizeof more;
    void **copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED)
        return;
    void *volatile *variable = _end; /* the end is aligned, and the start need not be */
    for (copy[count] = more; count--;)
        copy[count] = *--variable;
    __lsan_register_root_region(copy, size);
}

/* Without this, gcc's AddressSanitizer refuses to start after any other preload. A program's own comes first.
 */
EARLY EXPORT const char *__asan_default_options(void) /* NOLINT: the sanitizer's name */
{
    return "verify_asan_link_order=0";
}
