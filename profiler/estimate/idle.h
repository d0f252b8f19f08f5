/* Holds the sampled idle time against the books, which know better how long each GPU idled. */
#pragma once

#include "profiler/record/reading.h"

/* Comes once each GPU has its busy time. Moves the rows of reading->looks into the profile. */
void estimate_hold_idle(struct reading *reading);
