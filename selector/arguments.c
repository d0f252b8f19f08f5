#include "selector/arguments.h"

#include "common/options.h"
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool is_letter(char letter)
{
    return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
}

/* The devices in "3", "2,3", "[0, 1]", "0-3" or "cuda1". None if it is anything else, such as -1 or 0.9. */
static uint64_t read_devices(const char *value)
{
    uint64_t devices = 0;
    while (*(value += strspn(value, ", []()'\"\t\r"))) {
        value += !strncasecmp(value, "cuda", 4) ? 4 : !strncasecmp(value, "gpu", 3) ? 3 : 0;
        value += *value == ':';
        char *end;
        if (!is_digit(*value))
            return 0;
        long first = strtol(value, &end, 10), last = first;
        if (*end == '-' && is_digit(end[1]))
            last = strtol(end + 1, &end, 10);
        if (last >= MAX_GPUS)
            return 0;
        for (; first <= last; first++)
            devices |= UINT64_C(1) << first;
        value = end;
    }
    return devices;
}

/* "cuda:3" and TensorFlow's "/gpu:3", anywhere in a word; but not the image "cuda:12.4". */
static uint64_t find_devices(const char *word)
{
    uint64_t devices = 0;
    for (const char *colon = word; (colon = strchr(colon, ':')); colon++) {
        if (colon - word < 4 || !is_digit(colon[1]))
            continue;
        const char *name = colon - 4;
        char *end;
        long number = strtol(colon + 1, &end, 10);
        bool named = !strncasecmp(name, "/gpu", 4) ||
                     (!strncasecmp(name, "cuda", 4) && (name == word || !is_letter(name[-1])));
        if (named && number < MAX_GPUS && !(*end == '.' && is_digit(end[1])))
            devices |= UINT64_C(1) << number;
    }
    return devices;
}

/* Removes from the end of a name the first of these endings that it has. */
static bool strip(char *name, const char *const *endings)
{
    size_t length = strlen(name);
    for (; *endings; endings++) {
        size_t size = strlen(*endings);
        if (size <= length && !strcmp(name + length - size, *endings)) {
            name[length - size] = '\0';
            return true;
        }
    }
    return false;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Where a flag could mean a count or a device (--gpus 2), it means a device: keeping the driver's order costs
 * less than overruling the user. `name` is in lower case, with '_' before each word. */
static bool flag_takes_devices(char *name)
{
    if (strip(name, WORDS("ids", "id", "idx", "indices", "indexes", "index", "list", "number", "num", "no",
                          "ordinal", "to_use")))
        strip(name, WORDS("_"));
    if (!strip(name, WORDS("_gpus", "_gpu", "_devices", "_device", "_cuda", "_dev")))
        return false;
    for (char *last; (last = strrchr(name, '_')); *last = '\0')
        if (strip(last, WORDS("_num", "_n", "_nb", "_nr", "_number", "_no", "_per", "_each", "_max", "_min",
                              "_total", "_use", "_multi")))
            return false;
    return true;
}

static int expectation_of(const char *flag, size_t length)
{
    char name[80] = "_", *end = name + 1;
    if (length > sizeof name / 2 - 1)
        return EXPECT_ANYTHING;
    for (size_t i = strspn(flag, "-+"); i < length; i++) {
        bool upper = flag[i] >= 'A' && flag[i] <= 'Z';
        if (upper && i && flag[i - 1] >= 'a')
            *end++ = '_';
        *end++ = (char)(is_letter(flag[i]) || is_digit(flag[i]) ? flag[i] | 0x20 : '_');
    }
    if (!strcmp(name, "_rank") || !strcmp(name, "_local_rank") || !strcmp(name, "_global_rank"))
        return EXPECT_RANK;
    return flag_takes_devices(name) ? EXPECT_DEVICES : EXPECT_ANYTHING;
}

static void take_value(struct arguments *arguments, const char *value)
{
    uint64_t devices = arguments->expected == EXPECT_DEVICES ? read_devices(value) : 0;
    arguments->devices |= devices;
    arguments->rank |= arguments->expected == EXPECT_RANK && *value && !value[strspn(value, DIGITS)];
    arguments->expected = devices ? EXPECT_DEVICES : EXPECT_ANYTHING; /* as in --gpu_ids 2 3 */
}

void arguments_feed(struct arguments *arguments, const char *word)
{
    bool program = arguments->expected == EXPECT_PROGRAM;
    take_value(arguments, word);
    if (program)
        return;
    arguments->devices |= find_devices(word);
    arguments->worker |=
        !strcmp(word, "--multiprocessing-fork") || strstr(word, "multiprocessing.forkserver");
    size_t length = strcspn(word, "=");
    if (*word == '-' || word[length])
        arguments->expected = expectation_of(word, length);
    if (word[length]) {
        take_value(arguments, word + length + 1);
        arguments->expected = EXPECT_ANYTHING;
    }
}
