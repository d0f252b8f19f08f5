/* Orders the GPUs by policy. Claims, jobs and requirements are not applied yet. */
#include "selector/selector.h"

#include "common/clock.h"
#include "common/message.h"
#include "selector/inventory.h"
#include "selector/ranking.h"
#include "selector/run.h"
#include "selector/visible.h"
#include <stdlib.h>
#include <string.h>

static char text[VISIBLE_TEXT_SIZE];

const char *selector_choose(void)
{
    struct machine *machine = inventory_open();
    struct contest contest = {machine, options_get(), .wanted = 1, .seed = clock_ns()};
    contest.field = visible_parse(machine, getenv(VISIBLE_VARIABLE), false).list;
    contest.eligible = gpu_list_mask(&contest.field, MAX_GPUS);
    inventory_refresh(machine, contest.eligible, contest.field.count > 1);
    struct gpu_list winners = ranking_pick(&contest), order = ranking_arrange(&contest.field, &winners);
    if (winners.count && contest.options->verbosity != VERBOSITY_QUIET)
        message("GPU %d (%s)", order.at[0], machine->gpus[order.at[0]].name);
    visible_write_uuids(machine, &order, text);
    inventory_close(machine);
    return gpu_list_equal(&order, &contest.field) ? NULL : text;
}

int selector_index_of(const char *uuid)
{
    struct machine *machine = inventory_open();
    int index = gpu_find(machine, uuid, strlen(uuid));
    inventory_close(machine);
    return index;
}

void selector_start(int argc UNUSED, char **argv UNUSED) {}
void selector_after_fork(void) {}
void selector_note_first_device(int ordinal UNUSED) {}
void selector_after_init(bool succeeded UNUSED) {}
void selector_note_context(void) {}
void selector_note_use(int ordinal UNUSED, const char *uuid UNUSED) {}
void selector_note_nvml_read(unsigned index UNUSED) {}

bool selector_is_shared(const char *uuid UNUSED)
{
    return false;
}

void selector_describe_holders(const char *uuid UNUSED, char *holders, unsigned size UNUSED)
{
    *holders = '\0';
}

bool selector_prepare_run(void)
{
    return true;
}
