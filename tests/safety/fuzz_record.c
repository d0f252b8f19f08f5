/* `fuzz_record RECORD SEED ROUNDS`: damages a record in many ways, and takes whatever is still accepted
 * through to the reports. Some of the JSON ones go to stdout, each ended by a zero byte. */
#include "cases.h"

#include "common/random.h"
#include "profiler/estimate/estimate.h"
#include "profiler/record/format.h"
#include "profiler/report/report.h"

static _Alignas(struct record_header) char original[1 << 20];
static size_t used;

/* The copy has exactly this size, so that AddressSanitizer sees any read past it. */
static char *copy_of(size_t size)
{
    return memcpy(malloc(size + !size), original, size);
}

static void damage(char *bytes, size_t size, uint64_t *seed)
{
    static const double numbers[] = {0,    -1,   1e-320, 1e-30,           0.5,
                                     1e19, 1e59, 1e300,  __builtin_inf(), __builtin_nan("")};
    static const uint64_t words[] = {0, 1, 64, INT32_MAX, UINT32_MAX, UINT32_MAX - 63, INT64_MAX, UINT64_MAX};
    MUST(size / 8 == 0);
    size_t at = random_next(seed) % (random_next(seed) % 8 ? size / 8 : sizeof(struct record_header) / 8) * 8;
    uint64_t draw = random_next(seed), pick = draw >> 8;
    record_ref ref = pick % (size / RECORD_ALIGNMENT + 2) * RECORD_ALIGNMENT;
    if (draw % 6 == 0)
        bytes[at + pick % 8] = (char)(bytes[at + pick % 8] ^ 1 << pick / 8 % 8);
    else if (draw % 6 == 1)
        memcpy(bytes + at, &numbers[pick % COUNT_OF(numbers)], 8);
    else if (draw % 6 == 2)
        memcpy(bytes + at, &words[pick % COUNT_OF(words)], 8);
    else if (draw % 6 == 3)
        memcpy(bytes + at + (draw >> 63) * 4, &words[pick % COUNT_OF(words)], 4);
    else if (draw % 6 == 4)
        memcpy(bytes + at + (draw >> 63) * 4, &ref, sizeof ref);
    else
        memmove(bytes + at, bytes + pick % (size / 8) * 8, 8);
}

static bool is_accepted(char *bytes, size_t size, enum estimate_source source, FILE *text, FILE *json)
{
    struct profile profile = {0};
    const char *failure = estimate_add(&profile, bytes, size, source);
    free(bytes);
    MUST(profile.processes.count != !failure);
    if (!failure && text) {
        MUST(report_write(text, text_write, &profile, &(struct report_settings){.width = 100, .height = 40}));
        MUST(report_write(json, json_write, &profile, &(struct report_settings){0}));
        fputc(0, json);
    }
    profile_free(&profile);
    return !failure;
}

int main(int argc, char **argv)
{
    FILE *file = argc == 4 ? fopen(argv[1], "re") : NULL, *nowhere = fopen("/dev/null", "we");
    MUST(!file || fread(original, 1, sizeof original, file) < sizeof(struct record_header));
    fclose(file);
    used = ((struct record_header *)original)->used;
    /* A reader may map a file just before it grows, so any beginning of a live record is a record. */
    for (size_t size = 0; size <= used; size += size < 256 ? 1 : RECORD_ALIGNMENT) {
        MUST(is_accepted(copy_of(size), size, ESTIMATE_ENDED_FILE, NULL, NULL) != (size == used));
        MUST(is_accepted(copy_of(size), size, ESTIMATE_LIVE_FILE, NULL, NULL) !=
             (size >= sizeof(struct record_header)));
    }
    uint64_t seed = strtoull(argv[2], NULL, 10);
    for (long round = strtol(argv[3], NULL, 10); round--;) {
        size_t size = round % 8 ? used : 256 + random_next(&seed) % (used - 256);
        char *bytes = copy_of(size);
        for (uint64_t count = 1 + random_next(&seed) % 12; count--;)
            damage(bytes, size, &seed);
        is_accepted(bytes, size, round % 2 ? ESTIMATE_ENDED_FILE : ESTIMATE_LIVE_FILE, nowhere,
                    round % 5 ? nowhere : stdout);
    }
    return fclose(nowhere);
}
