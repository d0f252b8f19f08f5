#include "profiler/collect/stacks/binaries.h"

#include "profiler/record/record.h"
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_ID_BYTES = 64 };

static void find_id(const char *notes, const Elf64_Phdr *segment, char *id)
{
    size_t step = segment->p_align == 8 ? 8 : 4;
    for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_filesz;) {
        const Elf64_Nhdr *note = (const void *)(notes + at);
        size_t content = roundup(at + sizeof *note + note->n_namesz, step);
        at = roundup(content + note->n_descsz, step);
        if (at <= segment->p_filesz && note->n_type == NT_GNU_BUILD_ID && note->n_namesz == 4 &&
            !memcmp(note + 1, "GNU", 4) && note->n_descsz <= MOST_ID_BYTES)
            for (size_t i = 0; i < note->n_descsz; i++)
                sprintf(id + 2 * i, "%02x", (uint8_t)notes[content + i]);
    }
}

static bool is_loaded(const struct dl_phdr_info *module, uintptr_t start, size_t size)
{
    for (const Elf64_Phdr *each = module->dlpi_phdr; each < module->dlpi_phdr + module->dlpi_phnum; each++)
        if (each->p_type == PT_LOAD && start - each->p_vaddr < each->p_filesz &&
            size <= each->p_filesz - (start - each->p_vaddr))
            return true;
    return false;
}

struct search {
    uintptr_t address;
    char id[2 * MOST_ID_BYTES + 1];
};

static int visit(struct dl_phdr_info *module, size_t size UNUSED, void *context)
{
    struct search *search = context;
    if (!is_loaded(module, search->address - module->dlpi_addr, 1))
        return false;
    for (const Elf64_Phdr *each = module->dlpi_phdr; each < module->dlpi_phdr + module->dlpi_phnum; each++)
        if (each->p_type == PT_NOTE && is_loaded(module, each->p_vaddr, each->p_filesz))
            /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            find_id((const char *)(module->dlpi_addr + each->p_vaddr), each, search->id);
    return true;
}

/* The id comes from memory, because the file may have been replaced since it was loaded. */
void binaries_note(const char *path, uintptr_t address)
{
    struct search search = {address};
    dl_iterate_phdr(visit, &search);
    struct record_binary row = {.path = record_text(path), .build_id = record_text(search.id)};
    record_add(RECORD_OF(binaries), &row, sizeof row);
}
