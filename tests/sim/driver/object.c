/* The life of handles. A destroyed object waits in a queue before its memory serves another of its kind. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { QUARANTINE = 4096 };

pthread_rwlock_t object_reuse = PTHREAD_RWLOCK_INITIALIZER;

static struct objects destroyed[KINDS];
static size_t destroyed_count[KINDS];

void *object_new(enum kind kind, size_t size, CUcontext context)
{
    static uint64_t last_id;
    struct object *object = TAILQ_FIRST(&destroyed[kind]);
    if (destroyed_count[kind] > (driver.reuse_handles ? 0 : QUARANTINE)) {
        TAILQ_REMOVE(&destroyed[kind], object, link);
        destroyed_count[kind]--;
        pthread_rwlock_wrlock(&object_reuse);
        memset(object, 0, size);
        pthread_rwlock_unlock(&object_reuse);
    } else {
        object = calloc(1, size);
    }
    object->kind = kind;
    object->id = ++last_id;
    object->context = context = kind == STREAM ? context : context_owner(context);
    if (context)
        TAILQ_INSERT_TAIL(&context->owned[kind], object, link);
    return object;
}

void object_destroy(void *handle)
{
    struct object *object = handle;
    object->dead = true;
    if (object->context)
        TAILQ_REMOVE(&object->context->owned[object->kind], object, link);
    if (!destroyed_count[object->kind]++)
        TAILQ_INIT(&destroyed[object->kind]);
    TAILQ_INSERT_TAIL(&destroyed[object->kind], object, link);
}

CUresult object_check(const void *handle, enum kind kind)
{
    static const char *const names[KINDS] = {"stream",   "event",   "allocation", "module", "context",
                                             "function", "library", "kernel",     "graph"};
    const struct object *object = handle;
    TRY(driver_check());
    REQUIRE(object && object->kind == kind, CUDA_ERROR_INVALID_HANDLE);
    if (object->dead)
        machine_fail("use of a destroyed %s, %p", names[kind], handle);
    return CUDA_SUCCESS;
}
