#include "cli/harvest.h"

#include "common/clock.h"
#include "common/message.h"
#include "common/random.h"
#include "profiler/estimate/estimate.h"
#include "profiler/profile/load.h"
#include "profiler/profile/totals.h"
#include "profiler/record/store.h"
#include "profiler/report/handover.h"
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WORD_SIZE = 32, NOTE_SIZE = 256 };

#define LOST_NOTE                                                                                           \
    "The figures of some processes are missing: the records folder had no room for them, and they did not " \
    "reach their exit handlers. GPUSHIM_DIR names another folder."

bool harvest_begin(struct harvest *harvest)
{
    char text[WORD_SIZE], folder[PATH_MAX];
    harvest->group = random_mix(clock_unix_ns()) << 32 | (uint32_t)getpid(); /* for `report --pid` */
    snprintf(text, sizeof text, HANDOVER_NAME, harvest->group);
    harvest->handed = fdopen(memfd_create(text, MFD_CLOEXEC), "r");
    snprintf(text, sizeof text, "%" PRIx64, harvest->group);
    if (harvest->handed && store_hold_group(harvest->group) >= 0) /* held until we exit */
        return !setenv(STORE_RUN_VARIABLE, text, true);
    int error = errno;
    close(store_open(false, folder));
    message("cannot keep records in %s: %s. Each process reports by itself, if it reaches its exit handlers. "
            "GPUSHIM_DIR names another folder",
            folder, strerror(error));
    setenv(STORE_RUN_VARIABLE, STORE_NO_RUN, true);
    return false;
}

static void add_record(struct harvest *harvest, const struct store_entry *entry)
{
    leave_record(&harvest->leaving, entry);
    const char *cause = entry->reported ? NULL : estimate_add_file(&harvest->profile, entry->path);
    if (cause) {
        char text[NOTE_SIZE];
        snprintf(text, sizeof text, "Process %d" TOTALS_LEFT_OUT "%s.", entry->pid, cause);
        profile_add_notes(&harvest->profile, &(struct note_row){text});
    }
}

static void add_handed(struct harvest *harvest, const char *text)
{
    struct profile own = {0};
    /* A text that breaks off is from a process that failed to hand over, and is missed as such. */
    if (!json_load(&own, text, strlen(text)) && own.processes.count) {
        const struct process_row *process = own.processes.rows[0];
        struct process_row *known = profile_add_processes(&harvest->announced, process);
        if (known)
            known->running = process->running;
        if (!process->running)
            profile_absorb(&harvest->profile, &own);
    }
    harvest->profile.out_of_memory |= own.out_of_memory || harvest->announced.out_of_memory;
    profile_free(&own);
}

/* Takes the profiles that are whole, and gives their memory back. */
static void take_handed(struct harvest *harvest)
{
    char *text = NULL;
    size_t room;
    off_t taken = ftello(harvest->handed);
    for (ssize_t size; (size = getdelim(&text, &room, '\0', harvest->handed)) > 0 && !text[size - 1];
         taken += size)
        add_handed(harvest, text);
    free(text);
    fseeko(harvest->handed, taken, SEEK_SET);
    if (taken)
        fallocate(fileno(harvest->handed), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, taken);
}

static void measure_ended(const struct store_entry *entry, void *context)
{
    struct harvest *harvest = context;
    if (entry->group == harvest->group && !entry->running && !(entry->owed && entry->reported)) {
        harvest->ended_files++;
        harvest->ended_bytes += entry->bytes;
    }
}

static void absorb_ended(const struct store_entry *entry, void *context)
{
    struct harvest *harvest = context;
    if (entry->group == harvest->group && !entry->running) {
        add_record(harvest, entry);
        if (entry->owed) /* it goes once it is in the archive */
            store_mark_reported(entry);
        else
            unlink(entry->path);
    }
}

/* Nobody else clears the records of a held group, so a long sweep must take them in as it goes. Those of a
 * small run stay, for `gpushim report --pid`. */
void harvest_tick(void *context)
{
    struct harvest *harvest = context;
    take_handed(harvest);
    harvest->ended_files = harvest->ended_bytes = 0;
    store_each(measure_ended, harvest);
    if (harvest->ended_files > STORE_MOST_FILES / 2 || harvest->ended_bytes > STORE_MOST_BYTES / 2) {
        harvest->leaving = (struct leaving){0};
        store_each(absorb_ended, harvest);
    }
}

static void add_remaining(const struct store_entry *entry, void *context)
{
    if (entry->group == ((struct harvest *)context)->group)
        add_record(context, entry);
}

void harvest_finish(struct harvest *harvest)
{
    harvest->leaving = (struct leaving){0};
    store_each(add_remaining, harvest);
    take_handed(harvest);
    bool lost = false;
    for (size_t i = 0; i < harvest->announced.processes.count; i++) {
        struct process_row *process = harvest->announced.processes.rows[i];
        if (process->running) {
            lost = true;
            process->running = false;
            profile_add_processes(&harvest->profile, process);
        }
    }
    if (lost) {
        profile_add_notes(&harvest->profile, &(struct note_row){LOST_NOTE});
        message(LOST_NOTE);
    }
}
