/* GPUSHIM_LIMITS. They are set before the program gets a new context, so whatever it sets itself wins. */
#include "common/message.h"
#include "common/text.h"
#include "shim/hook.h"
#include "shim/process.h"

static void set_limits(CUcontext context)
{
    static const struct {
        const char *name;
        CUlimit limit;
    } kinds[LIMIT_KINDS] = {[LIMIT_HEAP] = {"heap", CU_LIMIT_MALLOC_HEAP_SIZE},
                            [LIMIT_PRINTF] = {"printf", CU_LIMIT_PRINTF_FIFO_SIZE},
                            [LIMIT_STACK] = {"stack", CU_LIMIT_STACK_SIZE}};
    static bool refused[LIMIT_KINDS];
    struct driver_visit visit = driver_enter(context);
    for (int kind = 0; kind < LIMIT_KINDS; kind++) {
        uint64_t bytes = options_get()->limits[kind];
        CUresult result = bytes ? driver.cuCtxSetLimit(kinds[kind].limit, bytes) : CUDA_SUCCESS;
        if (result && !__atomic_exchange_n(&refused[kind], true, __ATOMIC_RELAXED))
            message("GPUSHIM_LIMITS: the driver refused a %s of %s (%s), so that limit keeps its default",
                    kinds[kind].name, text_bytes((double)bytes).text,
                    result == CUDA_ERROR_OUT_OF_MEMORY ? "too little memory" : "not a size that it takes");
    }
    driver_leave(visit);
}

static void after_create(struct call *call)
{
    if (!call->status && OBSERVE(driver_ready))
        set_limits(*(CUcontext *)call_pointer(call, 0));
}

/* The lock is held through a retain, so that no thread gets a context before it has its limits, or after it
 * has the program's. Making a green context retains the primary one. */
enum { UNLOCKED, WAS_ACTIVE, WAS_INACTIVE };

static void before_retain(struct call *call)
{
    unsigned flags;
    int active = 0;
    *call_kept(call) = UNLOCKED;
    if (!OBSERVE(driver_ready))
        return;
    lock_take(LOCK_PRIMARY_CONTEXTS);
    driver.cuDevicePrimaryCtxGetState((CUdevice)call_argument(call, 0), &flags, &active);
    *call_kept(call) = active ? WAS_ACTIVE : WAS_INACTIVE;
}

static void after_retain(struct call *call)
{
    static unsigned long long last_ids[MAX_GPUS];
    if (*call_kept(call) == UNLOCKED)
        return;
    if (!call->status) {
        /* The id also shows a context that was started through the driver's private tables. */
        CUcontext context = contexts_primary_handle((int)call_argument(call, 0));
        unsigned long long id = 0, *last_id = &last_ids[call_argument(call, 0) % MAX_GPUS];
        driver.cuCtxGetId(context, &id);
        if (*call_kept(call) == WAS_INACTIVE || id != *last_id)
            set_limits(context);
        *last_id = id;
    }
    lock_release(LOCK_PRIMARY_CONTEXTS);
}

static bool has_limits(void)
{
    const uint64_t *limits = options_get()->limits;
    return (limits[LIMIT_HEAP] || limits[LIMIT_PRINTF] || limits[LIMIT_STACK]) && process_is_active();
}

const struct hook hooks_limits[] = {
    {"cuCtxCreate", "pctx", NULL, after_create, has_limits},
    {"cuDevicePrimaryCtxRetain cuGreenCtxCreate", "dev", before_retain, after_retain, has_limits},
    {NULL},
};
