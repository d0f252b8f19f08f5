#include "selector/partners.h"

#include "selector/facts.h"
#include "selector/history.h"
#include "selector/job.h"
#include "selector/key.h"
#include <link.h>
#include <unistd.h>

enum { MOST_LISTED = 256 };

static uint64_t key_of_pair(uint64_t one, uint64_t other)
{
    return key_add(MIN(one, other), MAX(one, other));
}

/* Whether the executable itself is linked to a call that shares memory. */
static bool links_to_sharing(void)
{
    const struct link_map *program = _r_debug.r_map;
    uintptr_t names = 0, size = 0;
    for (const ElfW(Dyn) *entry = program ? program->l_ld : NULL; entry && entry->d_tag; entry++) {
        names = entry->d_tag == DT_STRTAB ? entry->d_un.d_ptr : names;
        size = entry->d_tag == DT_STRSZ ? entry->d_un.d_val : size;
    }
    if (!names)
        return false;
    names += names < program->l_addr ? program->l_addr : 0; /* a read-only table is not relocated */
    return memmem((const char *)names, size, "IpcOpenMemHandle", strlen("IpcOpenMemHandle"));
}

/* Those that have offered memory which nobody else in their own job has opened. Each entry names a job. */
static int list_offers(struct notice offers[MOST_LISTED])
{
    static struct notice takers[MOST_LISTED];
    int found = facts_list(FACT_EXPORTS, offers, MOST_LISTED), count = 0;
    int taken = found ? facts_list(FACT_IMPORTS, takers, MOST_LISTED) : 0;
    for (int i = 0; i < found; i++) {
        bool inside = false;
        for (int j = 0; j < taken; j++)
            inside |= takers[j].entry == offers[i].entry && takers[j].pid != offers[i].pid;
        if (!inside)
            offers[count++] = offers[i];
    }
    return count;
}

/* The job of all these processes, or 0 if they are of several. */
static uint64_t only_job(const struct notice *processes, int count)
{
    uint64_t job = count ? job_of(processes[0].pid) : 0;
    for (int i = 1; i < count && job; i++)
        job = job_of(processes[i].pid) == job ? job : 0;
    return job;
}

uint64_t partners_find(const struct program *program, const struct signs *signs)
{
    static struct notice others[MOST_LISTED], offers[MOST_LISTED];
    bool paired = history_get(HISTORY_SHARES, program->id) == HISTORY_SHARES_WITH_PARTNER;
    bool says_so = signs_have(signs, SIGN_SHARES);
    int count = paired || says_so ? facts_list(FACT_PROGRAM, others, MOST_LISTED) : 0;
    for (int i = 0; paired && i < count; i++)
        if (history_get(HISTORY_PAIR, key_of_pair(program->id, others[i].entry)))
            return job_of(others[i].pid);
    if (!says_so && !links_to_sharing())
        return 0;
    /* A server may only open what its clients offer, and so show nothing before they come. */
    return only_job(offers, list_offers(offers)) ?: says_so ? only_job(others, count) : 0;
}

static void remember(uint64_t program, int how)
{
    if (program && how > history_get(HISTORY_SHARES, program))
        history_put(HISTORY_SHARES, program, how);
}

/* Until a process that opens the memory says otherwise, that one may be out of our reach. */
void partners_note_export(const struct partner *own)
{
    facts_post(FACT_EXPORTS, getpid(), own->job);
    if (!own->is_rank)
        remember(own->program, HISTORY_SHARES_UNSEEN);
}

static bool has_cards(int pid, uint64_t list, const struct view *view)
{
    struct view theirs = facts_read_view(pid);
    return facts_read(FACT_LIST, pid) == list && view_equal(&theirs, view);
}

/* A handle does not say whose it is. An offer from the process's own job is the likeliest. Then come those
 * from the same cards if it could be opened, and from others if not. */
static int list_likely(const struct partner *own, bool opened, struct notice offers[MOST_LISTED])
{
    int count = 0, found = facts_list(FACT_EXPORTS, offers, MOST_LISTED);
    for (int i = 0; i < found; i++)
        if (offers[i].entry == facts_value(own->job))
            offers[count++] = offers[i];
    found = count ? 0 : list_offers(offers);
    for (int i = 0; i < found; i++)
        if (has_cards(offers[i].pid, own->list, &own->view) == opened)
            offers[count++] = offers[i];
    return count ?: found;
}

/* Whether the process can have one order with whichever of them is its partner. */
static bool can_follow(const struct partner *own, const struct notice *offers, int count)
{
    struct view view = own->has_followed ? own->view : facts_read_view(offers->pid);
    bool can = history_get(HISTORY_SHARES, own->program) != HISTORY_SHARES_WITH_STRANGER;
    for (int i = 0; i < count && can; i++)
        can = has_cards(offers[i].pid, own->list, &view) &&
              history_get(HISTORY_SHARES, facts_read(FACT_PROGRAM, offers[i].pid)) !=
                  HISTORY_SHARES_WITH_STRANGER;
    return can;
}

static void meet(const struct partner *own, const struct notice *offer, bool follows)
{
    uint64_t program = facts_read(FACT_PROGRAM, offer->pid);
    int how = !follows                                ? HISTORY_SHARES_WITH_STRANGER
              : offer->entry == facts_value(own->job) ? HISTORY_SHARES_IN_JOB
                                                      : HISTORY_SHARES_WITH_PARTNER;
    if (how == HISTORY_SHARES_WITH_PARTNER && program && own->program)
        history_put(HISTORY_PAIR, key_of_pair(own->program, program), true);
    remember(own->program, how);
    remember(program, how);
}

int partners_note_import(const struct partner *own, bool opened)
{
    static struct notice offers[MOST_LISTED];
    int count = list_likely(own, opened, offers);
    facts_post(FACT_IMPORTS, getpid(), own->job);
    if (!count && !own->is_rank)
        remember(own->program, HISTORY_SHARES_WITH_STRANGER);
    bool follows = count && can_follow(own, offers, count);
    for (int i = 0; i < count; i++)
        meet(own, &offers[i], follows);
    if (count != 1)
        return 0;
    struct view theirs = facts_read_view(offers->pid);
    return view_equal(&theirs, &own->view) ? 0 : offers->pid;
}
