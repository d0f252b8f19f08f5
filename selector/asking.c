#include "selector/asking.h"

#include <pthread.h>

/* Nothing waits while it holds this, so a question is not held up by a job that queues. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* A fork inherits this. */
static struct {
    struct views views;
    bool has_handles, surveyed;
    uint64_t program;
    struct asked asked;
    uint64_t compared; /* the GPUs that it has looked at in a view that has moved */
} state;

struct views asking_views(bool by_index)
{
    pthread_mutex_lock(&mutex);
    state.has_handles |= by_index;
    struct views views = state.views;
    pthread_mutex_unlock(&mutex);
    return views;
}

void asking_set_view(const struct view *view, uint64_t program)
{
    pthread_mutex_lock(&mutex);
    state.views.now = *view;
    if (!state.has_handles)
        state.views.first = *view;
    state.program = program;
    pthread_mutex_unlock(&mutex);
}

struct asked asking_so_far(void)
{
    pthread_mutex_lock(&mutex);
    struct asked asked = state.asked;
    asked.view = state.views.now;
    pthread_mutex_unlock(&mutex);
    return asked;
}

uint64_t asking_note_read(unsigned real, bool looks)
{
    uint64_t gpu = real < MAX_GPUS ? GPU_BIT(real) : 0;
    pthread_mutex_lock(&mutex);
    state.asked.read |= gpu;
    state.asked.looked |= looks ? gpu : 0;
    state.compared |= looks && !view_is_plain(&state.views.now) ? gpu : 0;
    bool is_news = !state.surveyed && __builtin_popcountll(state.compared) > 1;
    state.surveyed |= is_news;
    uint64_t program = is_news ? state.program : 0;
    pthread_mutex_unlock(&mutex);
    return program;
}

void asking_after_fork(void)
{
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
