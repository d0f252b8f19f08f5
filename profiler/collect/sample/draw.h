/* The one way in which anything is sampled: launches for their stacks and times, and calls for their host
 * times and stacks. Pure.
 *
 * Each thing of a run is drawn by itself, with a chance that is known and never zero, and then stands for
 * 1/chance of its kind. So early ones never stand for late ones, and no loop can keep step with the samples.
 * The gap to the next is drawn at once, which leaves those in between only a count to compare. */
#pragma once

#include "profiler/record/counter.h"

/* Sets the chance of the things from number `next` on, counting from 0, and draws which of them is due. That
 * is at the latest when their count has doubled, so that the chance can follow what has been learnt. */
void draw_plan(struct record_draw *draw, uint64_t next, float chance, uint64_t *random);

/* Makes the thing of that number due, without changing whether it is drawn. Gaps have no memory, so the plan
 * that follows it leaves every chance as it says. */
static inline void draw_hasten(struct record_draw *draw, uint64_t next)
{
    draw->is_drawn &= draw->due == next;
    draw->due = next;
}

static inline bool draw_is_due(const struct record_draw *draw, uint64_t count)
{
    return count >= draw->due;
}

/* For the thing that is due: how many it stands for, or 0 if it was not drawn. The very first is certain. */
static inline float draw_weight(const struct record_draw *draw)
{
    return draw->is_drawn ? 1 / draw->chance : draw->chance == 0 ? 1.0F : 0.0F;
}

/* A second draw among those of the first: the weight of one that is kept with this chance, or else 0. */
float draw_again(float weight, float chance, uint64_t *random);
