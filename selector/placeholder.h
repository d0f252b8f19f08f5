/* A stand-in CUDA_VISIBLE_DEVICES for Python, which copies its environment at start. PyTorch counts GPUs from
 * that copy, so the variable must have the right length before main, long before the GPUs are chosen. */
#pragma once

#include <stdbool.h>

/* Before main. Sets the placeholder if this is Python and a requirement hides GPUs, or else removes one that
 * was inherited and no longer applies. Returns whether this process has one of its own. */
bool placeholder_start(int launch_ranks);

/* Whether the variable holds a placeholder now, this process's or a parent's. */
bool placeholder_is_set(void);

/* The user's own CUDA_VISIBLE_DEVICES, or NULL if they set none. */
const char *placeholder_user_list(void);

/* Gives the variable back the user's value. */
void placeholder_remove(void);

bool placeholder_is_python(void);
