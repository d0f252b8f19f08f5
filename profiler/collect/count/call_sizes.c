#include "profiler/collect/count/call_sizes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { TEXT_SIZE = 160 };

typedef struct record_call_size describer(const void *key, char text[TEXT_SIZE]);

static struct map known; /* under LOCK_CALL_SIZES */

static COLD struct record_call_size *learn(struct thread *thread, uint64_t hash, describer *describe,
                                           const void *key)
{
    uint64_t began = clock_ticks();
    lock_take(LOCK_CALL_SIZES);
    struct record_call_size *call_size = map_find(&known, hash, NULL, NULL);
    if (!call_size && known.count < CALL_SIZES_MOST && !record_is_crowded()) {
        char text[TEXT_SIZE];
        struct record_call_size fresh = describe(key, text);
        fresh.text = record_text(text);
        if ((call_size = record_add(RECORD_CALL_SIZE, &fresh, sizeof fresh)))
            map_add(&known, hash, call_size);
        if (known.count == CALL_SIZES_MOST)
            record_note("Only the first %d sizes of GEMMs and collectives are listed.", CALL_SIZES_MOST);
    }
    lock_release(LOCK_CALL_SIZES);
    if (call_size)
        map_add(&thread->call_sizes, hash, call_size);
    calls_exclude_since(began);
    return call_size;
}

/* A 64-bit hash is key enough for so few. */
static inline void set(struct thread *thread, uint64_t hash, describer *describe, const void *key)
{
    struct record_call_size *call_size = map_find(&thread->call_sizes, hash, NULL, NULL);
    thread->call_size = record_ref_of(LIKELY(call_size) ? call_size : learn(thread, hash, describe, key));
}

static inline uint64_t mix(uint64_t hash, uint64_t word)
{
    return random_mix(hash) + word;
}

/* By cudaDataType. A complex type's name begins with "complex". */
static const char *type_name(int32_t type)
{
    static const char *const names[] = {
        [0] = "f32",         [1] = "f64",           [2] = "f16",          [3] = "i8",
        [4] = "complex f32", [5] = "complex f64",   [6] = "complex f16",  [7] = "complex i8",
        [8] = "u8",          [10] = "i32",          [11] = "complex i32", [14] = "bf16",
        [28] = "f8e4m3",     [15] = "complex bf16", [29] = "f8e5m2",      [33] = "f4e2m1",
    };
    return (uint32_t)type < COUNT_OF(names) && names[type] ? names[type] : "other";
}

/* Only the compute types that trade precision for speed are worth a word. */
static const char *compute_name(int32_t compute)
{
    enum { FAST_16F = 74, FAST_16BF = 75, FAST_TF32 = 77 };
    return compute == FAST_TF32   ? " as tf32"
           : compute == FAST_16BF ? " as bf16"
           : compute == FAST_16F  ? " as f16"
                                  : "";
}

static struct record_call_size describe_gemm(const void *key, char text[TEXT_SIZE])
{
    const struct gemm *gemm = key;
    const char *input = type_name(gemm->input);
    char *at = text;
    if (gemm->groups && !gemm->m)
        at += sprintf(at, "groups=%" PRId32, gemm->groups);
    else if (gemm->groups)
        at += sprintf(at, "groups=%" PRId32 " mnk=%" PRId64, gemm->groups, gemm->m);
    else
        at += sprintf(at, "m=%" PRId64 " n=%" PRId64 " k=%" PRId64, gemm->m, gemm->n, gemm->k);
    if (gemm->batch != 1)
        at += sprintf(at, " batch=%" PRId64, gemm->batch);
    at += sprintf(at, " %s%s", input, gemm->input ? "" : compute_name(gemm->compute));
    if (gemm->output != gemm->input)
        sprintf(at, " to %s", type_name(gemm->output));
    double products = (double)gemm->m * (double)gemm->n * (double)gemm->k * (double)gemm->batch;
    return (struct record_call_size){.flops = products * (*input == 'c' ? 8 : 2)};
}

HOT void call_sizes_set_gemm(struct thread *thread, const struct gemm *gemm)
{
    /* No GEMM that can run is larger, and the reader would take the flops of one for damage. */
    if ((uint64_t)(gemm->n | gemm->k | gemm->batch) >> 40 || gemm->m < 0)
        return;
    uint64_t types = (uint64_t)gemm->groups << 32 ^ (uint64_t)gemm->compute << 16 ^
                     (uint64_t)gemm->output << 8 ^ (uint64_t)gemm->input;
    uint64_t hash = mix(mix(mix(mix(types, gemm->m), gemm->n), gemm->k), gemm->batch);
    set(thread, random_mix(hash), describe_gemm, gemm);
}

static struct record_call_size describe_collective(const void *key, char text[TEXT_SIZE])
{
    const struct collective *collective = key;
    char *at = text;
    if (collective->calls)
        at += sprintf(at, "%" PRIu64 " x %.40s ", collective->calls,
                      collective->name ? collective->name : "mixed");
    sprintf(at, "bytes=%" PRIu64 " %s", collective->bytes, collective->type ? collective->type : "mixed");
    return (struct record_call_size){.bytes = collective->bytes};
}

void call_sizes_set_collective(struct thread *thread, const struct collective *collective)
{
    set(thread, map_hash(0, collective, sizeof *collective), describe_collective, collective);
}

void call_sizes_after_fork(void)
{
    memset(&known, 0, sizeof known);
}
