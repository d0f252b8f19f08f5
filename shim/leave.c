#include "shim/leave.h"

#include "profiler/collect/sample/sampler.h"
#include "shim/callers.h"
#include <errno.h>

void leave_count_error(struct record_call *row, const struct library *library, int status)
{
    /* A static runtime's own clean-up runs after the driver's, and meets this in every program. */
    bool too_late = status == CUDA_ERROR_DEINITIALIZED && library->is_driver;
    int saved = errno;
    char spare[24];
    if (status != library->pending && !too_late && !lock_any_held() && this_thread)
        callers_note_error(row, calls_fail(this_thread, row, library_status_name(library, status, spare)));
    errno = saved;
}

void leave_close_sample(struct thread *thread)
{
    int saved = errno;
    sampler_close_call(thread);
    errno = saved;
}
