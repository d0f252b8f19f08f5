#include "common/lock.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

_Static_assert(LOCKS <= 32, "lock_held has a bit for each");

/* In glibc, a free mutex is all zeros. Each has a cache line to itself. */
static struct {
    _Alignas(64) pthread_mutex_t mutex;
} locks[LOCKS];

THREAD_LOCAL uint32_t lock_held;

/* Comes before the mutex is taken, so that no signal finds it held and not noted. */
static pthread_mutex_t *note_held(enum lock lock)
{
#if defined __SANITIZE_THREAD__ || defined __SANITIZE_ADDRESS__
    assert(!(lock_held >> lock));
#endif
    lock_held |= 1U << lock;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return &locks[lock].mutex;
}

static void note_free(enum lock lock)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    lock_held &= ~(1U << lock);
}

HOT void lock_take(enum lock lock)
{
    pthread_mutex_lock(note_held(lock));
}

bool lock_try(enum lock lock)
{
    bool taken = !pthread_mutex_trylock(note_held(lock));
    if (!taken)
        note_free(lock);
    return taken;
}

HOT void lock_release(enum lock lock)
{
    pthread_mutex_unlock(&locks[lock].mutex);
    note_free(lock);
}

void lock_after_fork(void)
{
    memset(locks, 0, sizeof locks);
    lock_held = 0;
}
