#include "shim/binding.h"

#include "shim/loader.h"
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

/* A loaded segment, found by an address in it or by its module's place in the loader's list. */
struct segment {
    uintptr_t address;
    unsigned place;
    char *path; /* if not NULL, gets the module's: PATH_MAX bytes, and empty for the program itself */
    uintptr_t start, size;
};

static int match_segment(struct dl_phdr_info *module, size_t size UNUSED, void *wanted)
{
    struct segment *segment = wanted;
    bool found = !segment->address && !segment->place--;
    for (int i = 0; i < module->dlpi_phnum && segment->address && !found; i++) {
        segment->start = module->dlpi_addr + module->dlpi_phdr[i].p_vaddr;
        segment->size = module->dlpi_phdr[i].p_memsz;
        found = module->dlpi_phdr[i].p_type == PT_LOAD && segment->address - segment->start < segment->size;
    }
    if (found && segment->path)
        *(char *)mempcpy(segment->path, module->dlpi_name, strnlen(module->dlpi_name, PATH_MAX - 1)) = '\0';
    return found;
}

static void *look_up(const struct library *library, void *handle, const char *symbol)
{
    void *found =
        library->versioned ? dlvsym(handle, symbol, library->version) : loader_dlsym(handle, symbol);
    return loader_is_ours(found) ? NULL : found;
}

/* In a module and the libraries that it needs. */
static void *look_up_from(const struct library *library, const char *path, const char *symbol)
{
    void *handle = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle)
        return NULL;
    void *found = look_up(library, handle, symbol);
    loader_dlclose(handle);
    return found;
}

static bool is_unversioned(void *function)
{
    Dl_info info;
    const struct link_map *module;
    const ElfW(Sym) *symbol = NULL, *symbols = NULL;
    const ElfW(Half) *versions = NULL;
    if (!dladdr1(function, &info, (void **)&module, RTLD_DL_LINKMAP) ||
        !dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return false;
    /* NOLINTBEGIN(performance-no-int-to-ptr): the loader has relocated these two tags in place */
    for (const ElfW(Dyn) *entry = module->l_ld; entry->d_tag != DT_NULL; entry++) {
        uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < module->l_addr ? module->l_addr : 0);
        if (entry->d_tag == DT_SYMTAB)
            symbols = (const void *)address;
        else if (entry->d_tag == DT_VERSYM)
            versions = (const void *)address;
    }
    /* NOLINTEND(performance-no-int-to-ptr) */
    return !versions || versions[symbol - symbols] <= VER_NDX_GLOBAL;
}

/* The next definition in the global scope. A versioned reference also binds to a definition with no version,
 * as another preload's usually is, though dlvsym passes over it. */
static void *look_up_next(const struct library *library, const char *symbol)
{
    void *exact = look_up(library, RTLD_NEXT, symbol), *first = loader_dlsym(RTLD_NEXT, symbol);
    return first && first != exact && is_unversioned(first) ? first : exact;
}

/* For a caller that does not itself link the library: it was tail-called from one that does. */
static void *look_up_anywhere(const struct library *library, const char *symbol, char *path)
{
    void *found = NULL;
    for (unsigned place = 0; !found && dl_iterate_phdr(match_segment, &(struct segment){0, place, path});
         place++)
        found = look_up_from(library, path, symbol);
    return found;
}

static struct binding *add_binding(struct library *library, const struct segment *segment)
{
    /* A module that is loaded again tends to come back at its old address. */
    struct binding *binding = OBSERVE(library->bindings);
    while (binding && binding->start != segment->start)
        binding = binding->next;
    if (!binding && (binding = calloc(1, sizeof *binding + library->count * sizeof(void *)))) {
        binding->start = segment->start;
        binding->next = OBSERVE(library->bindings);
        while (!__atomic_compare_exchange_n(&library->bindings, &binding->next, binding, true,
                                            __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        }
    }
    if (binding)
        PUBLISH(binding->size, segment->size);
    return binding;
}

void *binding_resolve(struct library *library, unsigned index, const void *caller)
{
    enum { PAGE = 4096 };
    int saved = errno;
    char path[PATH_MAX] = "";
    struct segment segment = {.address = (uintptr_t)caller, .path = path};
    if (!dl_iterate_phdr(match_segment, &segment)) /* code made at run time */
        segment = (struct segment){.start = (uintptr_t)caller / PAGE * PAGE, .size = PAGE};
    loader_watch_unloads();
    const char *symbol = library_symbol(library, index);
    void *linked = look_up_from(library, path, symbol);
    void *real = linked ? NULL : OBSERVE(library->handed[index]);
    if (!real && !(real = look_up_next(library, symbol)))
        real = linked ? linked : look_up_anywhere(library, symbol, path);
    struct binding *binding = add_binding(library, &segment);
    if (binding)
        PUBLISH(binding->real[index], real);
    dlerror();
    errno = saved;
    return real;
}

void *binding_hand_out(struct library *library, unsigned index, void *handle, void *real)
{
    loader_watch_unloads();
    const char *symbol = library_symbol(library, index);
    if (library->versioned &&
        dlvsym(handle == RTLD_DEFAULT ? RTLD_NEXT : handle, symbol, library->version) != real)
        return real;
    void *global = library->by_pointer ? NULL : look_up_next(library, symbol), *handed = NULL;
    void *wrapper = dlvsym(RTLD_DEFAULT, symbol, library->version);
    if ((global && global != real) || !loader_is_ours(wrapper))
        return real;
    __atomic_compare_exchange_n(&library->handed[index], &handed, real, false, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
    return !handed || handed == real ? wrapper : real;
}

/* `last` remembers a segment that is loaded, since most pointers of a table share one. */
static bool is_loaded(uintptr_t address, struct segment *last)
{
    struct segment segment = {.address = address};
    if (address - last->start < last->size)
        return true;
    if (!dl_iterate_phdr(match_segment, &segment))
        return false;
    *last = segment;
    return true;
}

static void forget_in(void **pointers, unsigned count, bool all, struct segment *last)
{
    for (unsigned i = 0; i < count; i++) {
        void *pointer = OBSERVE(pointers[i]);
        if (pointer && (all || !is_loaded((uintptr_t)pointer, last)))
            PUBLISH(pointers[i], NULL);
    }
}

void binding_forget_unloaded(void)
{
    struct segment last = {0};
    for (struct library *const *library = libraries; *library; library++) {
        forget_in((*library)->handed, (*library)->count, false, &last);
        for (struct binding *binding = OBSERVE((*library)->bindings); binding; binding = binding->next) {
            bool gone = !is_loaded(binding->start, &last);
            if (gone)
                PUBLISH(binding->size, 0);
            forget_in(binding->real, (*library)->count, gone, &last);
        }
    }
}
