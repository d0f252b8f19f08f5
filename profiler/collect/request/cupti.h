/* Attaches CUPTI to the running process, and detaches it again. CUPTI serves one client, so the program's own
 * profiler, its *rival*, comes first. Only the thread that answers a request, unless noted; allocates.
 *
 * On an H200 with CUDA 13.0, programs got launch failures when they launched graphs after CUPTI was disabled
 * and before it was finalized. So it records for as long as it is attached, and goes in one step, at rest. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The versions whose calls the shim sees, the newest first. It sets them. They end with NULL. */
extern const char *cupti_sonames[4];

/* Returns NULL if it now records all GPU work, for activity.h. Else it says what stands in the way, to follow
 * "since". It may still be attached from the last timeline. `gives_up` is as for gate_run(). */
const char *cupti_attach(bool (*gives_up)(void));

/* Has it give back those buffers in which all work has ended, and draws them. Launches may go on. */
void cupti_flush(void);

/* How many pieces of work are known to have been lost since it attached. Once for each timeline. */
uint64_t cupti_take_losses(void);

/* Draws all that is left and leaves the process as it was, if that comes to rest. If not, it stays attached
 * and goes on recording, unless a rival waits. Returns whether it has held up a call. */
bool cupti_detach(bool (*gives_up)(void));

/* When the thread ends. If CUPTI is still attached, as at exit, no rival waits for it to go. */
void cupti_abandon(void);

bool cupti_is_attached(void);

/* Whether a rival is waiting for it. */
bool cupti_is_wanted(void);

/* Any thread. The first comes before a rival's call of CUPTI, and waits until we have given way. The second
 * comes after it has detached CUPTI itself. */
void cupti_note_rival(void);
void cupti_forget_rival(void);
