/* A thread's state, and the two numbers that tell it when what it remembers may be out of date. Generated
 * wrappers include it, so it includes no CUDA header. */
#pragma once

#include "common/macros.h"
#include "common/map.h"
#include "profiler/record/counter.h"

/* An entry is in one of two neighbouring places. There is room for the launches of a large model's step. */
enum { THREAD_TABLE_BITS = 11 };

/* With 64 well-mixed bits, a hash is the whole key (table.h). */
struct table_entry {
    uint64_t key;
    union {
        struct record_tally *tally;   /* of a launch */
        record_ref call_size;         /* of a GEMM */
        struct record_kernel *kernel; /* of a launch into a brief capture */
    };
};

/* When a thread ends, the next new one takes this over, rows and all. It is never freed. */
struct thread {
    /* One line of memory has what a repeated launch needs. */
    struct record_call *row; /* of the outermost call under way, or NULL if that is not being measured */
    record_ref call_size;    /* its record_call_size, which a hook may set before the call queues work */
    uint32_t queued;         /* pieces of GPU work that it has queued */
    uint32_t epoch;          /* the next three hold in this one, for launches on `stream` */
    uint32_t stop_at;        /* the ring's count at which a launch must take the full path */
    const void *stream;
    uint64_t salt; /* what the stream's context and the phase add to a key */
    uint64_t note; /* for the ring, less the tally's address */
    struct record_ring *ring;
    bool has_loose_ends; /* the call must end by calls_leave(), though it began on the short path */

    void *launched_on;               /* the stream that it last turned to */
    uint64_t started;                /* ticks, if the call is being timed; else 0 */
    uint64_t own_ticks;              /* our own slow work inside the call, which is not the call's time */
    float weight;                    /* of the call's host time, or 0 if that is no sample */
    struct call_sample *call_sample; /* the sum of its work's samples, while every piece has been sampled */
    uint64_t random;
    uint64_t waited_at;        /* the ring's count at its last wait, and then any copies (steps/steps.h) */
    struct record_call **rows; /* by callee id */
    uint32_t row_count;
    int32_t id;      /* the kernel's */
    bool is_at_gate; /* request/gate.h's */

    /* The sampler's. The first three are counts of the ring. */
    uint64_t sampled_at;   /* just after its latest sample */
    uint64_t collected_at; /* when it last collected: its unfinished samples outlasted the launches so far */
    uint64_t paced_at, paced_ticks;
    float pace_ns;             /* the host's time for a launch, lately */
    float stack_ns, sample_ns; /* what those have lately cost it */

    /* repeats.h's, about the capture that it began last. */
    struct thread_capture {
        uint64_t digest; /* of its work so far; 0 once that cannot stand for the graph */
        size_t count;
        uintptr_t stream_id;
        bool is_brief;
        uint32_t epoch; /* the next two hold in this one */
        uint64_t salt;
        const void *short_stream; /* on which launches may take the short path, or NULL */
    } capture;

    char error_detail[256]; /* why the call under way failed, if a hook knows */
    struct map tallies, kernels, call_sizes;
    uint32_t kernels_generation;
    void (*on_detach)(void); /* the thread calls it as it gives up this state */
    struct thread *next, *next_free;

    /* The watcher's: the call that its last look found. */
    struct record_call *seen_row;
    uint32_t seen_call;

    _Alignas(2 * sizeof(struct table_entry)) struct table_entry table[1 << THREAD_TABLE_BITS];
};

extern THREAD_LOCAL struct thread *this_thread;

/* Changes when a thread's way to a function or to its row may have. */
extern HIDDEN uint32_t thread_generation;

/* Changes when a launch may have more to do than the last on its stream had. */
extern HIDDEN uint32_t thread_epoch;

void thread_new_generation(void);

static inline void thread_new_epoch(void)
{
    __atomic_add_fetch(&thread_epoch, 1, __ATOMIC_SEQ_CST);
}

/* Sets this_thread, unless memory ran out. The record must be open. */
void thread_attach(void (*on_detach)(void));

/* The first of all that there have been; `next` leads to the others. */
struct thread *thread_first(void);

/* The pieces of work that all of those have queued. */
uint64_t thread_count_launches(void);

/* How many live threads have made a call. */
extern unsigned thread_count;

/* In the child of a fork. Async-signal-safe. */
void thread_after_fork(void);
