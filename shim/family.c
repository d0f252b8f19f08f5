#include "shim/family.h"

#include "common/clock.h"
#include "common/random.h"
#include "profiler/reader.h"
#include "profiler/record.h"
#include "profiler/store.h"
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static struct family {
    uint64_t group;
    pid_t root;
    uint32_t workers;
} * family;

void family_before_fork(void)
{
    if (OBSERVE(family))
        return;
    int saved = errno;
    struct family *none = NULL;
    struct family *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED) {
        *page = (struct family){random_mix(clock_unix_ns() ^ (uint64_t)getpid() << 40) | 1, getpid()};
        if (!__atomic_compare_exchange_n(&family, &none, page, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            munmap(page, sizeof *page);
    }
    errno = saved;
}

uint64_t family_join(void)
{
    struct family *own = OBSERVE(family);
    if (!own || own->root == getpid())
        return 0;
    __atomic_add_fetch(&own->workers, 1, __ATOMIC_RELAXED);
    return own->group;
}

bool family_has_workers(void)
{
    struct family *own = OBSERVE(family);
    return own && OBSERVE(own->workers) && own->root == getpid();
}

struct gathering {
    struct profile *profile;
    uint32_t found;
};

static void gather(const struct store_entry *entry, void *context)
{
    struct gathering *gathering = context;
    struct profile worker = {0};
    if (entry->group != family->group || reader_add_file(&worker, entry->path))
        return;
    gathering->found++;
    if (worker.processes.count && !worker.processes.rows[0]->complete)
        profile_merge(gathering->profile, &worker);
    profile_free(&worker);
}

void family_add_workers(struct profile *profile)
{
    if (!family_has_workers())
        return;
    struct gathering gathering = {profile};
    store_each(gather, &gathering);
    if (gathering.found < OBSERVE(family->workers))
        profile_add_notes(profile,
                          &(struct note_row){"The records of some forked workers were not kept, so they "
                                             "may be missing. `gpushim run` keeps them all."});
}
