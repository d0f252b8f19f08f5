/* The columns of each section, each list ending with NULL. Pure. */
#pragma once

#include "profiler/report/sections.h"

extern const struct column *const kernel_columns[],
    *const copy_columns[], *const call_columns[], *const shape_columns[], *const problem_columns[],
                                                                              *const phase_columns[],
                                                                                  *const process_columns[],
                                                                                      *const site_columns[];
