/* How `gpushim trace` asks a running process for a timeline.
 *
 * The command makes a named pipe beside the record and opens it. Then it writes the request into the record's
 * header, which only the owner and root can. The process removes the pipe's name, and writes the timeline
 * into it (collect/log/trace.h). It stops as soon as the pipe has no reader. */
#pragma once

#include <stdint.h>

#define REQUEST_PIPE_SUFFIX ".trace"

enum { REQUEST_MOST_MS = 10 * 60 * 1000 };

struct record_request {
    uint32_t for_ms;     /* the command may lower it while the trace runs */
    uint32_t steps;      /* 0: any number */
    uint32_t is_pending; /* the command sets it last, and the process clears it */
    uint32_t bell;       /* a futex, on which the watcher sleeps */
};

/* The arguments of the timeline's first mark say which of these its GPU work comes from. */
#define REQUEST_EXACT "CUPTI"
#define REQUEST_SAMPLED "events"
