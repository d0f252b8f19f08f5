/* The macros that generated wrappers are made of. A wrapper only forwards: call.c has the logic. This
 * includes no CUDA header, since each generated file has those of its own major. */
#pragma once

#include "common/macros.h"
#include "shim/library.h"
#include "shim/short_path.h"

/* The space for a struct call, which wrappers do not look into. */
struct call_space {
    uint64_t words[44];
};

/* Returns the function to call, or NULL if the call is not to be made. `words` are a 0 and the arguments. */
void *call_begin(struct call_space *space, struct library *library, unsigned index, const void *caller,
                 const uint64_t *words);

/* Takes the real function's status, or anything if it was not called, and returns the wrapper's. */
int call_end(struct call_space *space, int status);

#define WORD(argument) ((uint64_t)(argument))
#define BITS(argument)                                                                  \
    ({                                                                                  \
        uint64_t bits_ = 0;                                                             \
        __builtin_memcpy(&bits_, &(argument), MIN(sizeof(argument), sizeof(uint64_t))); \
        bits_;                                                                          \
    })

#define LIBRARY(variable, ...)                                 \
    static struct api *apis[COUNT_OF(offsets)];                \
    static uint8_t passes[COUNT_OF(offsets)];                  \
    static void *handed[COUNT_OF(offsets)];                    \
    struct library variable = {__VA_ARGS__,                    \
                               .count = COUNT_OF(offsets),     \
                               .texts = texts,                 \
                               .offsets = offsets,             \
                               .status_values = status_values, \
                               .status_names = status_names,   \
                               .apis = apis,                   \
                               .passes = passes,               \
                               .handed = handed};              \
    static struct library *const this_library = &(variable);

/* NOLINTBEGIN(bugprone-macro-parentheses): types and parameter lists cannot be put in parentheses */
#define WRAP_HEAD(attributes, index, symbol, type, parameters)                \
    __asm__(".symver wrap_" UNIT "_" #index ", " symbol);                     \
    attributes type wrap_##index parameters __asm__("wrap_" UNIT "_" #index); \
    type wrap_##index parameters                                              \
    {

/* A runtime's call makes several driver calls of its own, so those that have no hook go by with one test. */
#define WRAP_BEGIN(index, caller, type, parameters, arguments, ...)                            \
    if (BY_POINTER && (short_path.inside & __atomic_load_n(&passes[index], __ATOMIC_RELAXED))) \
        return ((type(*) parameters)handed[index])arguments;                                   \
    struct call_space space;                                                                   \
    const uint64_t words[] = {__VA_ARGS__};                                                    \
    type(*real) parameters = call_begin(&space, this_library, index, caller, words);

#define WRAP_STATUS(attributes, index, symbol, type, parameters, arguments, ...)             \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                                   \
    WRAP_BEGIN(index, __builtin_return_address(0), type, parameters, arguments, __VA_ARGS__) \
    return (type)call_end(&space, real ? (int)real arguments : 0);                           \
    }

#define WRAP_VALUE(attributes, index, symbol, type, parameters, arguments, ...)              \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                                   \
    WRAP_BEGIN(index, __builtin_return_address(0), type, parameters, arguments, __VA_ARGS__) \
    type value = real ? real arguments : (type){0};                                          \
    call_end(&space, 0);                                                                     \
    return value;                                                                            \
    }

#define WRAP_VOID(attributes, index, symbol, type, parameters, arguments, ...)               \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                                   \
    WRAP_BEGIN(index, __builtin_return_address(0), type, parameters, arguments, __VA_ARGS__) \
    if (real)                                                                                \
        real arguments;                                                                      \
    call_end(&space, 0);                                                                     \
    }

/* Each kind of function tries the short path in its own way, given `call` to make it with. It tries harder
 * where it `is_rest`, as below. */
#define TRY_counted(call, is_rest, ...)                                         \
    if (LIKELY(!short_path.inside && short_path_begin_call(thread, slot->row))) \
        return (result)short_path_finish_call(thread, this_library, (int)call);
#define TRY_sized(call, is_rest, ...)                                                      \
    if (LIKELY(!short_path.inside && short_path_begin_sized(thread, slot->row, size_key))) \
        return (result)short_path_finish_call(thread, this_library, (int)call);
#define TRY_getter(call, is_rest, ...)   \
    if (!slot->row || short_path.inside) \
        return call;                     \
    TRY_counted(call, is_rest)
#define TRY_launch(call, is_rest, ...) TRY_any_launch(call, is_rest, NULL, __VA_ARGS__)
#define TRY_any_launch(call, is_rest, config, kernel, gx, gy, gz, bx, by, bz, shared, stream, ...)        \
    struct table_launch launch = {kernel, gx, gy, gz, bx, by, bz, shared};                                \
    void *on = !stream && per_thread ? CU_STREAM_PER_THREAD : stream;                                     \
    struct record_tally *tally;                                                                           \
    if (is_rest && UNLIKELY(on && on == thread->capture.short_stream)) {                                  \
        uint8_t was_inside = short_path.inside;                                                           \
        if (short_path_begin_captured(slot, &launch, config))                                             \
            return (result)short_path_finish_captured(thread, this_library, was_inside, (int)call);       \
    } else if (LIKELY(is_rest ? short_path_turn(on) : table_is_turned(thread, on))) {                     \
        if (!short_path.inside) {                                                                         \
            if (LIKELY(tally = short_path_begin_launch(thread, slot, 0, launch, is_rest)))                \
                return (result)short_path_finish_launch(thread, tally, place, 0, (int)call);              \
        } else if (LIKELY(short_path.inside == INSIDE_CALL) &&                                            \
                   LIKELY(tally = short_path_begin_launch(thread, slot, INSIDE_CALL, launch, is_rest))) { \
            return (result)short_path_finish_launch(thread, tally, place, INSIDE_CALL, (int)call);        \
        }                                                                                                 \
    }
#define TRY_configured(call, is_rest, config, kernel, ...)                                                  \
    if (LIKELY(config)) {                                                                                   \
        TRY_any_launch(call, is_rest, config, kernel, config->gridDimX, config->gridDimY, config->gridDimZ, \
                       config->blockDimX, config->blockDimY, config->blockDimZ, config->sharedMemBytes,     \
                       config->hStream)                                                                     \
    }

#define SPREAD(...) __VA_ARGS__
#define APPLY(macro, ...) macro(__VA_ARGS__)

#define WRAP_TRY(kind, number, is_open, is_rest, index, symbol, type, parameters, arguments)    \
    struct slot *slot = &short_path.slots[number];                                              \
    UNUSED struct api *const *place = &apis[index];                                             \
    if (LIKELY(is_open)) {                                                                      \
        typedef type result;                                                                    \
        UNUSED const bool per_thread = __builtin_strstr(symbol, "_ptsz");                       \
        struct thread *thread = short_path.thread;                                              \
        APPLY(TRY_##kind, ((type(*) parameters)slot->real)arguments, is_rest, SPREAD arguments) \
    }

/* What a wrapper cannot do without a call of its own is in a second function, so that the first has no
 * arguments to save. */
#define WRAP_REST(kind, number, index, symbol, type, parameters, arguments, ...)                            \
    _Static_assert(number < SHORT_PATH_SLOTS, "every short path has a slot");                               \
    static __attribute__((noinline)) type rest_##index parameters                                           \
    {                                                                                                       \
        UNUSED const uint64_t size_key = short_path.size_key;                                               \
        const void *caller = short_path.caller;                                                             \
        WRAP_TRY(kind, number, slot_turn(slot, this_library, index), true, index, symbol, type, parameters, \
                 arguments)                                                                                 \
        WRAP_BEGIN(index, caller, type, parameters, arguments, __VA_ARGS__)                                 \
        return (type)call_end(&space, real ? (int)real arguments : 0);                                      \
    }

#define IS_OPEN(index) slot_is_open(slot, UNIT_KEY, index, __builtin_return_address(0), BY_POINTER)

/* `hash` is that of a GEMM's numbers, or 0. */
#define WRAP_SHORT(kind, number, hash, attributes, index, symbol, type, parameters, arguments, ...) \
    WRAP_REST(kind, number, index, symbol, type, parameters, arguments, __VA_ARGS__)                \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                                          \
    const uint64_t size_key = hash;                                                                 \
    WRAP_TRY(kind, number, IS_OPEN(index), false, index, symbol, type, parameters, arguments)       \
    short_path.caller = __builtin_return_address(0);                                                \
    short_path.size_key = size_key;                                                                 \
    return (type)short_path_return((int)rest_##index arguments);                                    \
    }

/* A frequent getter that is called by pointer cannot be led past its wrapper, which then only jumps. */
#define WRAP_GETTER(number, attributes, index, symbol, type, parameters, arguments, ...) \
    WRAP_REST(getter, number, index, symbol, type, parameters, arguments, __VA_ARGS__)   \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                               \
    const struct slot *slot = &short_path.slots[number];                                 \
    if (LIKELY(IS_OPEN(index) && !slot->row))                                            \
        return ((type(*) parameters)slot->real)arguments;                                \
    if (BY_POINTER && short_path.inside)                                                 \
        return ((type(*) parameters)handed[index])arguments;                             \
    short_path.caller = __builtin_return_address(0);                                     \
    return rest_##index arguments;                                                       \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
