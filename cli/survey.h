/* The GPUs and everybody's jobs on them, one line a GPU, for `gpushim top`. */
#pragma once

#include "selector/gpu.h"
#include <stdio.h>

/* Reads the machine as it is now. It comes from inventory_open(false). */
void survey_refresh(struct machine *machine);

/* Prints it within `width` columns (0: any), with marked titles if wanted. Returns the lines printed. */
int survey_print(const struct machine *machine, FILE *out, int width, bool titles);
