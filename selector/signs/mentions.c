#include "selector/signs/mentions.h"

#include "common/macros.h"
#include "selector/signs/names.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"
#define QUOTES "\"'"

enum { MOST_NAME = 64, MOST_GAP = 120, MOST_CALL = 400 };

static bool is_letter(char letter)
{
    return (letter | 0x20) >= 'a' && (letter | 0x20) <= 'z';
}

static bool is_in_name(char letter)
{
    return is_letter(letter) || isdigit(letter) || letter == '_' || letter == '-';
}

static bool is_any(char letter, const char *set)
{
    return letter && strchr(set, letter);
}

uint64_t mentions_read_numbers(const char **at, int limit)
{
    uint64_t numbers = 0;
    for (const char *next = *at; isdigit(*next);) {
        char *end;
        long first = strtol(next, &end, 10), last = first;
        if (*end == '-' && isdigit(end[1]))
            last = strtol(end + 1, &end, 10);
        if (is_in_name(*end) || (*end == '.' && isdigit(end[1])) || last >= limit)
            break;
        for (; first <= last; first++)
            numbers |= UINT64_C(1) << first;
        *at = end;
        bool quoted = is_any(*end, QUOTES);
        next = end + quoted + strspn(end + quoted, ",;" SPACES);
        next += *next == '-' && next[1] == ' ' && next[-1] != *end ? 2 : 0; /* the next item of a YAML list */
        if (quoted && !is_any(*next++, QUOTES))
            break;
    }
    return numbers;
}

/* The length of a word that may stand between a name and its number, as in `gpu: int = 1`. */
static size_t filler_at(const char *at)
{
    static const char *const fillers[] = {
        "cuda",   "cu",   "gpu",   "device", "torch", "id",      "ids",     "index", "int",
        "str",    "list", "type",  "value",  "os",    "environ", "getenv",  "get",   "optional",
        "ctypes", "c",    "typer", "option", "field", "default", "factory", "lambda"};
    size_t length = 0;
    while (is_letter(at[length]))
        length++;
    for (size_t i = 0; i < sizeof fillers / sizeof *fillers; i++)
        if (length == strlen(fillers[i]) && !strncasecmp(at, fillers[i], length))
            return length + is_any(at[length], "._");
    return 0;
}

/* Where the number that belongs to a name would start. Without punctuation it is prose, but for an option's
 * value and a setting. */
static const char *skip_gap(const char *at, enum text_kind kind, bool option)
{
    bool joined = option || kind == TEXT_SETTINGS, comma = is_any(*at, QUOTES);
    const char *start = at;
    for (size_t step = 1; step && at - start < MOST_GAP; at += step) {
        if (is_any(*at, ":([{") || (*at == '=' && at[1] != '=') || (*at == '>' && at == start))
            step = joined = true;
        else if (*at == ',')
            joined |= (step = comma || kind == TEXT_SETTINGS);
        else if (*at == ')' || *at == ']')
            step = kind == TEXT_SETTINGS || is_any(at[1], "[ ");
        else if (*at == '&' && kind == TEXT_SETTINGS)
            step = strcspn(at, SPACES); /* a YAML anchor */
        else if (*at == '-')
            step = at[1] == ' ' && kind == TEXT_SETTINGS;
        else
            step = is_any(*at, QUOTES SPACES "!\\") ? 1 : filler_at(at);
        comma &= !is_any(*at, ")]");
    }
    return joined ? at : start;
}

/* From inside a call's brackets: the numbers that follow `marker` among its own arguments. */
static uint64_t read_in_call(const char *at, const char *marker, int limit)
{
    uint64_t numbers = 0;
    const char *start = at;
    for (int depth = 0; *at && depth >= 0 && at - start < MOST_CALL; at++) {
        depth += is_any(*at, "([{") - is_any(*at, ")]}");
        if (depth || *at != *marker || strncmp(at, marker, strlen(marker)) != 0)
            continue;
        const char *value = at + strlen(marker);
        value += strspn(value, *marker == ',' ? SPACES : "=[" SPACES QUOTES);
        numbers |= mentions_read_numbers(&value, limit);
    }
    return numbers;
}

/* What the code says further on: `to_gpu(x, 1)`, `add("--gpu", ..., default=1)`, `gpu = 0 if ... else 1`. */
static uint64_t read_further(const char *after_name, const char *after_number, bool option, int limit)
{
    if (*after_name == '(')
        return read_in_call(after_name + 1, ",", limit);
    if (option && is_any(*after_name, QUOTES))
        return read_in_call(after_name, "default", limit);
    const char *other =
        strncmp(after_number, " if ", 4)
            ? NULL
            : memmem(after_number, strnlen(after_number, MOST_GAP), " else ", strlen(" else "));
    other = other ? other + strlen(" else ") : "";
    return mentions_read_numbers(&other, limit);
}

uint64_t mentions_read_value(const char *end, bool option, int limit)
{
    const char *value = skip_gap(end, TEXT_CODE, option);
    uint64_t numbers = *end == '(' || *end == '[' ? 0 : mentions_read_numbers(&value, limit);
    return numbers ?: option ? read_further(end, value, option, limit) : 0;
}

/* The keys of a table that starts here, as in `={0: "1GiB", 1: "70GiB"}`. */
static uint64_t read_keys(const char *at, int limit)
{
    at += strspn(at, "=:" SPACES QUOTES);
    return *at == '{' ? read_in_call(at + 1, ",", limit) |
                            mentions_read_numbers(&(const char *){at + 1 + strspn(at + 1, SPACES)}, limit)
                      : 0;
}

/* The devices that get a share, as in `=[0.25, 0.75]`. */
static uint64_t read_shares(const char *at, int limit)
{
    uint64_t devices = 0;
    size_t length;
    for (int device = 0; device < limit && (length = strspn(at, DIGITS ".")); device++) {
        devices |= (uint64_t)(strspn(at, "0.") < length) << device;
        at += length + strspn(at + length, ",;/-" SPACES QUOTES);
    }
    return devices;
}

/* `devices=2` says how many in code, and to Lightning's trainer. Elsewhere it may be one, as `gpus: 2` may.
 */
static bool is_count(const char *text, enum text_kind kind, const char *gap, const char *value,
                     const char *end)
{
    size_t before = (size_t)MIN(gap - text, MOST_CALL);
    if (kind == TEXT_CODE)
        return !is_any(value[-1], QUOTES "[(");
    if (end != value + 1 || *end == ',' || gap + strspn(gap, ":=" SPACES) != value || gap[-2] != 'e')
        return false;
    for (const char *const *mark = ANY_OF("trainer.", "trainer:\n", "trainer:\r", "accelerator"); *mark;
         mark++)
        if (memmem(gap - before, before, *mark, strlen(*mark)))
            return true;
    return false;
}

static void read_value(const char *text, bool option, enum name_kind meaning, enum text_kind kind, int limit,
                       struct mention *mention)
{
    const char *value = skip_gap(mention->end, kind, option), *end = value;
    uint64_t devices = mentions_read_numbers(&end, limit);
    /* In `GPUS=2,t4` the list is not of numbers. */
    if (meaning == NAME_DEVICES &&
        (is_count(text, kind, mention->end, value, end) || (kind == TEXT_VARIABLE && *end == ',' && end[1])))
        return;
    /* What follows `x.cuda()` or `x.to(device)` is an index into x. */
    if (kind == TEXT_CODE && (!strncmp(mention->start, "cuda()[", strlen("cuda()[")) ||
                              (meaning == NAME_DEVICE && !strncmp(mention->end, ")[", 2))))
        return;
    mention->devices = devices;
    if (kind == TEXT_CODE && meaning == NAME_DEVICE && devices <= 1)
        mention->devices |= read_further(mention->end, end, option, limit);
    mention->end = devices ? end : mention->end;
}

#define LETTERS(a, b, c) ((uint32_t)(a) << 16 | (uint32_t)(b) << 8 | (uint32_t)(c))

/* The next place that starts like a word for a device, PyTorch's ".to(", "max_memory" or "split". */
static const char *find_word(const char *at, ptrdiff_t most)
{
    for (uint32_t seen = 0; *at && most-- > 0; at++) {
        seen = (seen << 8 | (unsigned char)*at | 0x20) & 0xffffff;
        if (seen == LETTERS('g', 'p', 'u') || seen == LETTERS('c', 'u', 'd') ||
            seen == LETTERS('d', 'e', 'v') || (seen == LETTERS('c', 'a', 'r') && (at[1] | 0x20) == 'd') ||
            (seen == LETTERS('s', 'p', 'l') && !strncasecmp(at, "lit", 3) && !is_any(at[3], "(s")) ||
            (seen == LETTERS('m', 'a', 'x') && !strncmp(at + 1, "_memory", strlen("_memory"))) ||
            (seen == LETTERS('.', 't', 'o') && at[1] == '(' && isdigit(at[2])))
            return at - 2;
    }
    return NULL;
}

bool mentions_next(const char *text, enum text_kind kind, int limit, struct mention *mention)
{
    const char *word = find_word(mention->end ?: text, PTRDIFF_MAX), *name = word;
    if (!word)
        return false;
    while (name > text && word - name < MOST_NAME && is_in_name(name[-1]))
        name--;
    const char *end = word + 3;
    while (is_in_name(*end))
        end++;
    mention->start = word;
    mention->end = end;
    mention->devices = 0;
    for (const char *later; (later = find_word(word + 3, end - word - 3));)
        mention->start = word = later;
    enum name_kind meaning = *word == '.' ? NAME_DEVICE : names_classify(name, (size_t)(mention->end - name));
    mention->names_device = meaning == NAME_DEVICE || meaning == NAME_DEVICES;
    if (mention->names_device)
        read_value(text, *name == '-' || (name > text && name[-1] == '+'), meaning, kind, limit, mention);
    else if (*word == 'm' && end - word == strlen("max_memory"))
        mention->devices = read_keys(end, limit);
    else if (meaning == NAME_SHARES)
        mention->devices = read_shares(skip_gap(end, kind, *name == '-'), limit) & ~UINT64_C(1);
    if (name + strspn(name, "-") == word)
        mention->start = name;
    return true;
}

static void blank(char *from, const char *to)
{
    for (; from < to; from++)
        *from = *from == '\n' ? '\n' : ' ';
}

/* Past the string that starts here, or just past its quote if that is an apostrophe. */
static char *end_of_string(char *at, bool triple)
{
    if (triple) {
        char *close = strstr(at + 3, *at == '"' ? "\"\"\"" : "'''");
        return (close ?: at) + 3;
    }
    char *end = at + 1;
    while (*end && *end != *at && *end != '\n')
        end += *end == '\\' && end[1] ? 2 : 1;
    return (*end == *at ? end : at) + 1;
}

void mentions_blank_comments(char *text)
{
    for (char *at = text, *end, *after_code = text; *(at += strcspn(at, "#" QUOTES)); at = after_code = end) {
        const char *before = at;
        while (before > after_code && is_any(before[-1], SPACES))
            before--;
        bool ignored;
        if (*at == '#') {
            ignored = at == text || before < at;
            end = ignored ? strchrnul(at, '\n') : at + 1;
        } else {
            bool triple = at[1] == *at && at[2] == *at;
            bool statement = before == text ||
                             (memchr(before, '\n', (size_t)(at - before)) && !is_any(before[-1], "=([,"));
            ignored = (triple && statement) || (before - text >= 5 && !strncmp(before - 5, "help=", 5));
            end = end_of_string(at, triple);
        }
        if (ignored)
            blank(at, end);
    }
}
