#include "profiler/collect/sample/draw.h"

#include "common/macros.h"
#include "common/random.h"
#include <math.h>

/* The full path costs about as much as fifty short ones, so one in this many is about 1% more. */
enum { LONGEST_GAP = 4096 };

void draw_plan(struct record_draw *draw, uint64_t next, float chance, uint64_t *random)
{
    chance = fminf(fmaxf(chance, 0x1p-24F), 1);
    double gap = chance < 1 ? floor(log1p(-random_unit(random)) / log1p(-(double)chance)) : 0;
    double most = (double)MIN(next, LONGEST_GAP);
    *draw = (struct record_draw){next + (uint64_t)fmin(gap, most), chance, gap <= most};
}

HOT float draw_again(float weight, float chance, uint64_t *random)
{
    return chance >= 1 ? weight : random_unit(random) < chance ? weight / chance : 0;
}
