/* The life of a process under the shim: load, first CUDA call, fork and exit. */
#pragma once

#include "common/macros.h"
#include <stdbool.h>

/* False if the options ask for neither selection nor timing. */
bool process_is_active(void);

/* Starts the record on a process's first counted call, and sets this_thread. Returns false if it cannot. */
COLD bool process_attach_thread(void (*on_detach)(void));

/* Once, after the first cuInit that succeeds. Returns whether the watcher has started, which does what the
 * selector has put off. */
bool process_driver_started(void);
