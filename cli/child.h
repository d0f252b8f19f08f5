/* Running a command so that signals and the terminal treat it as if it had been started directly. */
#pragma once

/* gpushim's own failure, a command that cannot be run, and one that is not found: as env and timeout do. */
enum { EXIT_NOT_STARTED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

/* Runs the command in argv[first...] to its end, calling any tick() five times a second. Returns its wait
 * status, or -1 with errno set if it could not start. Signals stay blocked, so that a late one cannot cut the
 * report. */
int child_run(char **argv, int first, void (*tick)(void *), void *context);

/* Dies of the signal in a wait status, if there is one. Otherwise returns the exit status. */
int child_mirror_end(int status);
