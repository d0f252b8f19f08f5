/* The macros that generated wrappers are made of. A wrapper only forwards: call.c has the logic. This
 * includes no CUDA header, since each generated file has those of its own major. */
#pragma once

#include "common/macros.h"
#include "profiler/collect/count/routine_key.h"
#include "shim/library.h"
#include "shim/shortcut.h"

/* The space for a struct call, which wrappers do not look into. */
struct call_space {
    uint64_t words[38];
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
#define WRAP_BEGIN(index, caller, type, parameters, arguments, ...)                           \
    if (BY_POINTER && (shortcuts.inside & __atomic_load_n(&passes[index], __ATOMIC_RELAXED))) \
        return ((type(*) parameters)handed[index])arguments;                                  \
    struct call_space space;                                                                  \
    const uint64_t words[] = {__VA_ARGS__};                                                   \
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

/* How each kind of shortcut begins, given the function's arguments, and how it ends. */
#define BEGIN_quick(...) shortcut_begin_quick(shortcut)
#define BEGIN_timed(...) shortcut_begin_timed(shortcut, OBSERVE(*place))
#define BEGIN_launch(handle, gx, gy, gz, bx, by, bz, shared, stream, ...)                                 \
    shortcut_begin_launch(shortcut, place, handle, !stream && per_thread ? CU_STREAM_PER_THREAD : stream, \
                          routine_shape(handle, (uint32_t[]){gx, gy, gz}, (uint32_t[]){bx, by, bz}, shared))
#define BEGIN_configured(config, handle, ...)                                                                \
    (config && BEGIN_launch(handle, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, \
                            config->blockDimY, config->blockDimZ, config->sharedMemBytes, config->hStream))
#define END_quick(status) shortcut_end_quick(shortcut, this_library, status)
#define END_timed shortcut_end_timed
#define END_launch shortcut_end_launch
#define END_configured shortcut_end_launch

#define WRAP_TRY(kind, slot, is_open, index, symbol, type, parameters, arguments) \
    struct shortcut *shortcut = &shortcuts.slots[slot];                           \
    UNUSED struct api *const *place = &apis[index];                               \
    UNUSED const bool per_thread = __builtin_strstr(symbol, "_ptsz");             \
    if (LIKELY(is_open && BEGIN_##kind arguments))                                \
        return (type)END_##kind((int)((type(*) parameters)shortcut->real)arguments);

/* The full path is a function of its own, so that the short one is a line or two of code. */
#define WRAP_SHORT(kind, slot, attributes, index, symbol, type, parameters, arguments, ...)                 \
    _Static_assert(slot < SHORTCUT_SLOTS, "every shortcut has a slot");                                     \
    static __attribute__((noinline)) type full_##index parameters                                           \
    {                                                                                                       \
        const void *caller = shortcuts.caller;                                                              \
        WRAP_TRY(kind, slot, !BY_POINTER && shortcut_turn(shortcut, this_library, index), index, symbol,    \
                 type, parameters, arguments)                                                               \
        WRAP_BEGIN(index, caller, type, parameters, arguments, __VA_ARGS__)                                 \
        return (type)call_end(&space, real ? (int)real arguments : 0);                                      \
    }                                                                                                       \
    WRAP_HEAD(attributes, index, symbol, type, parameters)                                                  \
    WRAP_TRY(kind, slot, shortcut_is_open(shortcut, place, __builtin_return_address(0), BY_POINTER), index, \
             symbol, type, parameters, arguments)                                                           \
    shortcuts.caller = __builtin_return_address(0);                                                         \
    return full_##index arguments;                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
