/* Which stacks a row of GPU work is launched from, so that the reader can divide its time among them. Any
 * thread that holds no lock; allocates for a new pair of a row and a stack. */
#pragma once

#include "profiler/collect/count/work_rows.h"

/* Takes the stack of the launch under way, and draws which launch is next. */
COLD void places_visit(struct thread *thread, struct tally *tally);

/* Comes before a launch is considered for timing. After it, a stack would hold up a sample's stop event. */
static inline void places_note_launch(struct thread *thread, struct tally *tally)
{
    if (UNLIKELY(tally->row->count + 1 >= tally->stack_at))
        places_visit(thread, tally);
}

/* Says that this many of the row's launches come from this stack. Returns NULL past the limit. */
struct record_place *places_add(struct work *work, record_ref stack, uint64_t launches);

/* For a launch that is about to be timed: its place, if the row may have several. Launches of one shape can
 * differ in length, and then often by the line that they come from. */
struct record_place *places_for_sample(const struct tally *tally);

/* Under LOCK_SAMPLES. */
static inline void places_add_sample(struct record_place *place, double ns)
{
    if (place)
        *(volatile record_pair *)&place->timed = place->timed + (record_pair){1, (uint64_t)ns};
}
