/* gpushim run: starts a command under the library, and makes one report from the records of its processes. */
#include "selector/run.h"
#include "cli/child.h"
#include "cli/flags.h"
#include "cli/harvest.h"
#include "cli/native.h"
#include "cli/preload.h"
#include "cli/verbs.h"
#include "common/command.h"
#include "common/message.h"
#include "common/options.h"
#include "common/patterns.h"
#include "profiler/profile/totals.h"
#include "profiler/report/output.h"
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_OPTIONS = 32, FIRST_KEY = 256, WORD_SIZE = 32, HELP_SIZE = 256 };

#define UNTIMED "GPUSHIM_TIMING is off. For one, add --timing auto"

static struct argp_option flags[MOST_OPTIONS + 1];
static bool timing_flag;

/* GPUSHIM_MIN_FREE becomes --min-free. */
__attribute__((constructor)) static void make_flags(void)
{
    static char names[MOST_OPTIONS][WORD_SIZE], helps[MOST_OPTIONS][HELP_SIZE];
    for (int i = 0; i < MOST_OPTIONS && option_rows[i].name; i++) {
        const struct option_row *row = &option_rows[i];
        for (size_t at = 0; row->name[at]; at++)
            names[i][at] = (char)(row->name[at] == '_' ? '-' : tolower(row->name[at]));
        snprintf(helps[i], HELP_SIZE, "%s. Accepted: %s (default: %s)", row->help, row->accepted,
                 row->fallback);
        flags[i] = (struct argp_option){names[i],
                                        strcmp(row->name, "OUTPUT") ? FIRST_KEY + i : 'o',
                                        row->argument ?: "0|1",
                                        row->argument ? 0 : OPTION_ARG_OPTIONAL,
                                        helps[i],
                                        i + 1};
    }
}

static void set_option(const struct option_row *row, const char *flag, const char *value)
{
    static struct options scratch;
    char variable[2 * WORD_SIZE];
    if (!options_set(&scratch, row, value))
        flags_refuse(flag, value, row->accepted);
    snprintf(variable, sizeof variable, "GPUSHIM_%s", row->name);
    setenv(variable, value, true);
    timing_flag |= !strcmp(row->name, "TIMING");
}

static error_t parse(int key, char *value, struct argp_state *state)
{
    if (key == ARGP_KEY_NO_ARGS)
        argp_error(state, "no command to run");
    if (key == ARGP_KEY_ARG) {
        *(int *)state->input = state->next - 1;
        state->next = state->argc; /* the rest is the command's */
        return 0;
    }
    for (size_t i = 0; flags[i].name; i++) {
        if (flags[i].key == key) {
            const char *next = state->next < state->argc ? state->argv[state->next] : "";
            if (!value && (!strcmp(next, "0") || !strcmp(next, "1"))) /* as in --from-start 0 */
                value = state->argv[state->next++];
            set_option(&option_rows[i], flags[i].name, value ?: "1");
            return 0;
        }
    }
    return ARGP_ERR_UNKNOWN;
}

static const struct argp argp = {
    flags, parse, "[--] COMMAND [ARGUMENT...]",
    "Run a command under gpushim, and print one report for all its processes, however it ends."
    "\vEach flag sets the GPUSHIM_ variable of the same name. The "
    "exit status is the command's: 126 if it "
    "cannot be run, 127 if it is not found, and 125 if gpushim itself fails."};

static void report(struct harvest *harvest, const struct options *options)
{
    harvest_finish(harvest);
    native_resolve(&harvest->profile);
    bool empty = !harvest->profile.processes.count && !harvest->profile.notes.count;
    bool is_off = options->timing == TIMING_OFF;
    if (empty && options->verbosity != VERBOSITY_QUIET && strcmp(options->output, "none") != 0)
        message(is_off ? "the file holds no profile, because " UNTIMED
                       : "no process of the command left a record of CUDA calls on this host");
    if (empty && is_off)
        profile_add_notes(&harvest->profile,
                          &(struct note_row){"A run" TOTALS_MISSING "GPUSHIM_TIMING was off."});
    if (!empty || *options->output) /* the file of an earlier run must not pass for this one's */
        output_deliver(&harvest->profile, options->output);
}

/* The command's processes may start in other folders, and must all find ours. */
static void anchor_folder(const char *variable, const char *folder)
{
    char path[PATH_MAX];
    if (*folder && *folder != '/' && options_expand_path(folder, path))
        setenv(variable, path, true);
}

/* A site sets "none" to keep programs quiet. Whoever types `gpushim run` wants the report. */
static void forget_inherited_silence(void)
{
    static struct options inherited;
    options_read(&inherited, environ, false);
    if (!strcmp(inherited.output, "none"))
        unsetenv("GPUSHIM_OUTPUT");
}

/* For a command that could not be run. */
static const char *hint_at(const char *command)
{
    if (access(command, F_OK))
        return command[strcspn(command, "=/ ")] == '=' ? ". Put variables before `gpushim run`" : "";
    if (patterns_match("*.py", command))
        return ". Put python before it";
    return strchr(command, '/') ? "" : ". For a file in this folder, put ./ before its name";
}

static int run(int argc, char **argv)
{
    int first = 0;
    argp_err_exit_status = EXIT_NOT_STARTED;
    forget_inherited_silence();
    argp_parse(&argp, argc, argv, ARGP_IN_ORDER, NULL, &first);
    const struct options *options = options_get();
    anchor_folder("GPUSHIM_DIR", options->dir);
    anchor_folder("GPUSHIM_ARCHIVE", options->archive);
    if (!preload_add() || !selector_prepare_run(argv + first))
        return EXIT_NOT_STARTED;
    static struct harvest harvest;
    bool has_file = *options->output && strcmp(options->output, "none") != 0;
    bool reporting = (options->timing != TIMING_OFF || has_file) && harvest_begin(&harvest);
    int status = child_run(argv, first, reporting ? harvest_tick : NULL, &harvest);
    if (status < 0) {
        int error = errno;
        message("cannot run %s: %s%s", command_name(argv[first]).text, strerror(error), hint_at(argv[first]));
        return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    if (reporting)
        report(&harvest, options);
    else if (options->timing == TIMING_OFF && options->verbosity != VERBOSITY_QUIET && !timing_flag)
        message("no report, because " UNTIMED);
    return child_mirror_end(status);
}

const struct verb run_verb = {"run", "Run a command, and report on all its processes", &argp, run};
