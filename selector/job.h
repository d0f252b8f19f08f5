/* Which job this process belongs to, and the order that the job's processes share through the registry.
 * One thread at a time; allocates. */
#pragma once

#include "selector/ancestry.h"
#include "selector/decision.h"

/* `gpushim run` gives its command its own job's id in this variable. */
#define JOB_VARIABLE OPTIONS_INTERNAL_PREFIX "JOB"

struct job {
    uint64_t id;   /* never 0 */
    uint64_t tree; /* the id of the process and its workers, which finds those outside the launch; or 0 */
    uint64_t kin;  /* the id, as it was before the process joined a partner's job */
    bool lone;     /* nothing suggests that the job has other processes */
    bool doubtful; /* the process is a rank, but its peers cannot be found */
};

struct job job_identify(const struct options *options, const struct origin *origin,
                        const struct ancestry *ancestry);

/* Lets others find this process's job by its pid. */
void job_post_member(const struct job *job);

/* From now on, whatever this process starts joins its job. */
void job_post_context(void);

/* Whether another process has made a context. */
bool job_has_context(int pid);

/* The id of another process's job, or 0. */
uint64_t job_of(int pid);

/* Makes the decision follow the order of the job's other processes. False if they have none that suits. */
bool job_follow_order(const struct job *job, const struct machine *machine, const struct request *request,
                      struct decision *decision);

/* Keeps the decision's order in force for as long as this process lives. */
void job_post_order(const struct job *job, const struct machine *machine, const struct request *request,
                    const struct decision *decision);
