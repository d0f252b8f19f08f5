#include "selector/signs/texts.h"

#include "common/clock.h"
#include "common/options.h"
#include "common/proc.h"
#include "selector/key.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_KEPT = 128 << 10, MOST_OTHER = 16 << 10, MOST_NOTEBOOK = 1 << 20 };

/* Each list has a space on both sides of every ending. */
static const char *const endings[] = {
    [FILE_CODE] = " py lua jl js r sh ",
    [FILE_NOTEBOOK] = " ipynb ",
    [FILE_IMPORTED] = "",
    [FILE_SETTINGS] = " yml yaml json jsonnet toml ini cfg conf config gin env xml args properties ",
    [FILE_OTHER] = "",
    [FILE_DATA] = " log out err csv tsv jsonl md html db sqlite lock ",
};

/* Programs that run code which comes to them later. A name also stands for those that start with it. */
static const char *const runners[] = {
    "ipykernel",          "ipython", "spyder_kernels",    "ptpython",        "bpython",
    "pydevconsole",       "code",    "default_worker.py", "distributed.cli", "dask",
    "ipyparallel.engine", NULL};

static enum file_kind kind_of(const char *path)
{
    char ending[16];
    const char *dot = strrchr(path, '.');
    snprintf(ending, sizeof ending, " %s ", dot ? dot + 1 : "?");
    for (enum file_kind kind = 0; kind < COUNT_OF(endings); kind++)
        if (strcasestr(endings[kind], ending))
            return kind;
    return FILE_OTHER;
}

/* Copies a JSON string from after its opening quote, and returns where it ends. */
static char *copy_string(char *from, char **to)
{
    for (; *from && *from != '"'; from++) {
        bool escaped = *from == '\\' && from[1];
        from += escaped;
        *(*to)++ = (char)(escaped && *from == 'n' ? '\n' : escaped && strchr("tr", *from) ? ' ' : *from);
    }
    return from + (*from != '\0');
}

/* Keeps the source of a notebook's cells, in place, and leaves out prose and output. */
static void keep_cells(char *text)
{
    char *to = text;
    for (char *cell = text, *at; (at = strstr(cell, "\"source\"")); cell = at) {
        bool prose = memmem(cell, (size_t)(at - cell), "\"markdown\"", strlen("\"markdown\""));
        char *start = to;
        for (at += strlen("\"source\""); *(at += strspn(at, ":[, \t\r\n")) == '"';)
            at = copy_string(at + 1, &to);
        *to++ = '\n';
        to = prose ? start : to;
    }
    *to = '\0';
}

/* Closing any descriptor of a file would drop the locks that the program holds on it. */
static void close_unless_locked(int file)
{
    struct flock lock = {.l_type = F_WRLCK};
    if (fcntl(file, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK || lock.l_pid != getpid())
        close(file);
}

/* The text in the free room, or NULL if the file holds something else. */
static char *read_text(struct texts *texts, const char *path, size_t size)
{
    int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    ssize_t got = pread(file, texts->free, size, 0);
    close_unless_locked(file);
    if (got > 2 && !memcmp(texts->free, "\xff\xfe", 2)) { /* UTF-16, as Windows saves it */
        got = got / 2 - 1;
        for (ssize_t i = 0; i < got; i++)
            texts->free[i] = (char)(texts->free[2 * i + 3] ? '?' : texts->free[2 * i + 2]);
    }
    if (got < 0 || memchr(texts->free, '\0', (size_t)got))
        return NULL;
    texts->free[got] = '\0';
    return texts->free;
}

static void add_text(struct texts *texts, struct evidence *evidence, enum text_kind kind, const char *name,
                     uint64_t file)
{
    size_t size = strlen(texts->free) + 1;
    if (kind != TEXT_ARGUMENTS)
        mentions_blank_comments(texts->free);
    char *own_name = strcpy(texts->free + size, name); /* NOLINT: every caller has left PATH_MAX for it */
    evidence->texts[evidence->count++] = (struct evidence_text){kind, own_name, texts->free, file};
    texts->kept_bytes += size;
    texts->free = own_name + strlen(name) + 1;
}

static bool has_room(const struct texts *texts, const struct evidence *evidence, size_t size)
{
    return evidence->count < EVIDENCE_MOST_TEXTS && size + PATH_MAX + 2 < (size_t)(texts->end - texts->free);
}

/* Returns a key for the file if it was found. Settings and imported code past the bounds are skipped. */
static uint64_t read_file(struct texts *texts, const char *folder, const char *name, enum file_kind kind,
                          struct evidence *evidence, struct signs *signs)
{
    char path[PATH_MAX];
    struct stat status;
    bool home = !strncmp(name, "~/", 2) && getenv("HOME"), code = kind <= FILE_NOTEBOOK;
    if (clock_ns() > texts->deadline_ns) {
        signs_add(signs, SIGN_UNREADABLE, 0, 0, "the files that it names are too slow to read");
        return 0;
    }
    if (texts->looks++ >= TEXTS_MOST_LOOKS ||
        snprintf(path, sizeof path, "%s/%s",
                 home           ? getenv("HOME")
                 : *name == '/' ? ""
                                : folder,
                 name + home) >= PATH_MAX ||
        stat(path, &status) || !S_ISREG(status.st_mode))
        return 0;
    for (int i = 0; i < evidence->count; i++)
        if (evidence->texts[i].file == status.st_ino)
            return 0;
    size_t size = (size_t)status.st_size, left = MOST_KEPT - MIN(texts->kept_bytes, MOST_KEPT);
    size_t most = kind == FILE_NOTEBOOK ? MOST_NOTEBOOK : kind < FILE_OTHER ? left : MIN(left, MOST_OTHER);
    bool fits = size <= most && has_room(texts, evidence, size);
    char *text = fits && size ? read_text(texts, path, size) : NULL;
    if (text && kind == FILE_NOTEBOOK)
        keep_cells(text);
    if (text && strlen(text) <= left)
        add_text(texts, evidence, kind <= FILE_IMPORTED ? TEXT_CODE : TEXT_SETTINGS, path, status.st_ino);
    else if (code && size)
        signs_add(signs, SIGN_TOO_LONG, 0, key_add(size, (uint64_t)status.st_mtime), "%.48s is %s",
                  basename(path), fits && !text ? "not text" : "too long to read");
    char real[PATH_MAX];
    return key_add_text(0, code && realpath(path, real) ? real : path) | 1;
}

void texts_read_arguments(struct texts *texts, const struct command *command, const char *folder,
                          struct evidence *evidence, struct signs *signs)
{
    if (has_room(texts, evidence, COMMAND_MOST_BYTES) && *command_join_arguments(command, texts->free))
        add_text(texts, evidence, TEXT_ARGUMENTS, "", 0);
    if (command->cut)
        signs_add(signs, SIGN_TOO_LONG, 0, 0, "the command line is too long to read");
    /* Files that look like code or settings go first, so that a list of inputs cannot crowd them out. */
    for (int pass = 0; pass < 2; pass++) {
        EACH_WORD (word, command->arguments, command->end) {
            const char *name = strchr(word, '=') ? strrchr(word, '=') + 1 : word + (*word == '@');
            enum file_kind kind =
                texts->looks < TEXTS_MOST_LOOKS && *name && *name != '-' ? kind_of(name) : FILE_DATA;
            if (pass ? kind == FILE_OTHER : kind < FILE_OTHER)
                read_file(texts, folder, name, kind, evidence, signs);
        }
    }
}

uint64_t texts_read_file(struct texts *texts, const char *folder, const char *name, const char *const *tails,
                         enum file_kind kind, struct evidence *evidence, struct signs *signs)
{
    uint64_t key = 0;
    for (char path[PATH_MAX]; *tails && !key; tails++) {
        snprintf(path, sizeof path, "%s%s", name, *tails);
        key = read_file(texts, folder, path, kind, evidence, signs);
    }
    return key;
}

uint64_t texts_read_module(struct texts *texts, const char *folder, const char *module, enum file_kind kind,
                           struct evidence *evidence, struct signs *signs)
{
    char path[NAME_MAX + 1];
    snprintf(path, sizeof path, "%.*s", (int)strcspn(module, ":"), module);
    for (char *dot = path; (dot = strchr(dot, '.'));)
        *dot = '/';
    return texts_read_file(texts, folder, path,
                           ANY_OF(".py", kind == FILE_CODE ? "/__main__.py" : "/__init__.py"), kind, evidence,
                           signs);
}

/* Jupyter tells a kernel its notebook. Papermill and nbconvert name it on their own command lines. */
static uint64_t read_notebook(struct texts *texts, int parent, struct evidence *evidence, struct signs *signs)
{
    char words[4096], folder[32];
    size_t size = proc_read_words(parent, "cmdline", words, sizeof words);
    bool batch = memmem(words, size, "papermill", strlen("papermill")) ||
                 memmem(words, size, "nbconvert", strlen("nbconvert")) ||
                 memmem(words, size, "execute", strlen("execute"));
    const char *name = getenv("JPY_SESSION_NAME");
    if (batch) {
        struct command command = command_parse(words, size);
        snprintf(folder, sizeof folder, "/proc/%d/cwd", parent);
        texts_read_arguments(texts, &command, folder, evidence, signs);
        return key_add_bytes(0, words, size);
    }
    if (!name || kind_of(name) != FILE_NOTEBOOK)
        return 0;
    return read_file(texts, options_first_folder(), name, FILE_NOTEBOOK, evidence, signs)
               ?: read_file(texts, options_first_folder(), basename(name), FILE_NOTEBOOK, evidence, signs);
}

static const char *runner_of(const struct command *command)
{
    const char *name = basename(command->code);
    for (const char *const *runner = runners; *runner && command->python && command->runs != RUNS_TEXT;
         runner++) {
        size_t length = strlen(*runner);
        if (!strncasecmp(name, *runner, length) && strchr("._-3", name[length]) &&
            (command->runs == RUNS_MODULE || !strchr(name + length, '.') ||
             !strcmp(name, "ipykernel_launcher.py")))
            return *runner;
    }
    return NULL;
}

/* A notebook that was saved before it came to the GPU says nothing of what is typed next. */
static bool has_gpu_code(const struct evidence *evidence)
{
    static const char *const words[] = {"cuda", "gpu", "device", "jax", "cupy", "tensorflow", "keras"};
    for (int i = 0; i < evidence->count; i++)
        for (size_t word = 0; evidence->texts[i].kind == TEXT_CODE && word < COUNT_OF(words); word++)
            if (strcasestr(evidence->texts[i].text, words[word]))
                return true;
    return false;
}

/* A key for the file that holds the code, or 0. */
static uint64_t read_code(struct texts *texts, const struct command *command, struct evidence *evidence,
                          struct signs *signs)
{
    const char *folder = options_first_folder();
    char path[PATH_MAX], real[PATH_MAX];
    if (command->runs == RUNS_MODULE)
        return texts_read_module(texts, folder, command->code, FILE_CODE, evidence, signs);
    if (command->runs == RUNS_SCRIPT)
        return texts_read_file(texts, folder, command->code, ANY_OF("", "/__main__.py"), FILE_CODE, evidence,
                               signs);
    if (command->runs == RUNS_TEXT && has_room(texts, evidence, strlen(command->code))) {
        stpcpy(texts->free, command->code);
        add_text(texts, evidence, TEXT_CODE, "-c", 0);
    }
    snprintf(path, sizeof path, "%s/%s", *command->code == '/' ? "" : folder, command->code);
    return command->runs == RUNS_PROGRAM && strchr(command->code, '/') && realpath(path, real)
               ? key_add_text(0, real)
               : 0;
}

uint64_t texts_read_command(struct texts *texts, const struct command *command, int parent,
                            struct evidence *evidence, struct signs *signs)
{
    const char *runner = runner_of(command);
    uint64_t key = !runner                        ? read_code(texts, command, evidence, signs)
                   : !strcmp(runner, "ipykernel") ? read_notebook(texts, parent, evidence, signs)
                                                  : 0;
    /* A server such as gunicorn is given its code as MODULE:NAME, and is another program with each. */
    EACH_WORD (word, command->arguments, command->python ? command->end : command->arguments)
        if (strchr(word, ':') && *word != '-')
            key ^= texts_read_module(texts, options_first_folder(), word, FILE_IMPORTED, evidence, signs)
                       ?: texts_read_module(texts, ".", word, FILE_IMPORTED, evidence, signs);
    texts_read_arguments(texts, command, options_first_folder(), evidence, signs);
    bool readable = runner ? (key || !strcmp(runner, "ipython")) && has_gpu_code(evidence)
                           : command->runs != RUNS_INPUT && (key || command->runs != RUNS_SCRIPT);
    EACH_WORD (word, command->arguments, runner ? command->end : command->arguments)
        readable &= strcmp(word, "-i") != 0;
    if (!readable || command->interactive)
        signs_add(signs, SIGN_UNREADABLE, 0, 0, "its code cannot be read beforehand");
    return key ?: key_add_text(0, command->code);
}
