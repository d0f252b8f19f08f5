/* The command stays in our process group, so pipelines, job control and the terminal need no help. A signal
 * for the whole group (Ctrl+C, `kill %1`) reaches it directly, and one for us alone must be passed on. The
 * kernel does not say which kind a signal is, so a witness in the same group, with every signal blocked, is
 * asked whether it got one too. */
#include "cli/child.h"

#include "common/clock.h"
#include "common/message.h"
#include "common/options.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define WITNESS_VARIABLE OPTIONS_INTERNAL_PREFIX "WITNESS"

/* A scheduler signals a job's processes one by one, and needs a moment to get to the witness. */
enum { TICK_MS = 200, SETTLE_MS = 20, WITNESS_PATIENCE_MS = 1000 };

struct child {
    pid_t pid, witness;
    int line;           /* a socket to the witness */
    bool asked_to_stop; /* since the last SIGCONT */
};

static sigset_t only(int number)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    return set;
}

static bool take_pending(int number)
{
    sigset_t set = only(number);
    return sigtimedwait(&set, NULL, &(struct timespec){0}) > 0;
}

/* `kill -9` cannot be passed on, and must not leave the command behind. */
static pid_t fork_bound(void)
{
    pid_t parent = getpid(), pid = fork();
    if (!pid && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
        _exit(EXIT_NOT_STARTED);
    return pid;
}

static _Noreturn void be_witness(char *title_end)
{
    prctl(PR_SET_NAME, "signal-witness");
    memset(program_invocation_name, ' ', (size_t)(title_end - program_invocation_name));
    for (unsigned char number; read(STDIN_FILENO, &number, 1) == 1;)
        send(STDIN_FILENO, (unsigned char[]){take_pending(number) ? number : 0}, 1, MSG_NOSIGNAL);
    _exit(0);
}

__attribute__((constructor)) static void resume_witness(void)
{
    if (getenv(WITNESS_VARIABLE))
        be_witness(strchr(program_invocation_name, '\0'));
}

/* A search for gpushim that found us and the witness, but not the command, would make a signal look like one
 * for the group. So the witness has another name, for pkill, and runs as the loader's file, for pidof. */
static _Noreturn void become_witness(int line, char *title_end)
{
    dup2(line, STDIN_FILENO);
    fcntl(STDIN_FILENO, F_SETFD, 0);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    char own[PATH_MAX];
    Dl_info loader;
    if (dladdr((void *)getauxval(AT_BASE), &loader) && /* NOLINT(performance-no-int-to-ptr) */
        realpath("/proc/self/exe", own) && !unsetenv("LD_PRELOAD") && !setenv(WITNESS_VARIABLE, "", true))
        execl(loader.dli_fname, "signal-witness", own, NULL);
    be_witness(title_end);
}

static bool went_to_group(const struct child *child, int number)
{
    unsigned char answer = 0;
    while (recv(child->line, &answer, 1, MSG_DONTWAIT) == 1) { /* one that came too late */
    }
    return send(child->line, (unsigned char[]){(unsigned char)number}, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1 &&
           poll(&(struct pollfd){child->line, POLLIN}, 1, WITNESS_PATIENCE_MS) == 1 &&
           recv(child->line, &answer, 1, 0) == 1 && answer == number;
}

static bool is_stop(int number)
{
    return number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
}

/* A stop signal wipes out a waiting SIGCONT and the reverse, so the witness may have lost what we took. */
static bool is_overruled(int number)
{
    sigset_t waiting;
    sigpending(&waiting);
    for (int later = 1; later < SIGRTMIN; later++)
        if (sigismember(&waiting, later) == 1 &&
            (number == SIGCONT ? is_stop(later) : is_stop(number) && later == SIGCONT))
            return true;
    return false;
}

static void pass_on(struct child *child, const siginfo_t *info)
{
    int number = info->si_signo;
    if (is_stop(number) || number == SIGCONT)
        child->asked_to_stop = number != SIGCONT;
    poll(NULL, 0, SETTLE_MS);
    if (number < SIGRTMIN)
        take_pending(number); /* timeout signals both its child and the group */
    bool arrived = went_to_group(child, number) && getpgid(child->pid) == getpgrp();
    if (!arrived && !is_overruled(number) && info->si_pid != child->pid && info->si_pid != getpid())
        kill(child->pid, number);
}

static void suffer(int number)
{
    sigset_t set = only(number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

/* Also reaps the orphans that come to the first process of a container. */
static bool has_ended(struct child *child, int *status)
{
    for (pid_t pid; (pid = waitpid(-1, status, WNOHANG | WUNTRACED)) > 0;) {
        if (pid == child->witness && !WIFSTOPPED(*status))
            child->witness = 0;
        if (pid != child->pid)
            continue;
        if (!WIFSTOPPED(*status))
            return true;
        /* The shell waits for us to stop. But whoever stops the command alone will continue it alone. */
        if (child->asked_to_stop || take_pending(SIGTSTP) || WSTOPSIG(*status) != SIGSTOP)
            suffer(WSTOPSIG(*status) == SIGSTOP ? SIGTSTP : WSTOPSIG(*status));
    }
    return false;
}

static int supervise(struct child *child, void (*tick)(void *), void *context)
{
    sigset_t all;
    sigfillset(&all);
    int status;
    for (uint64_t next_tick = 0; !has_ended(child, &status);) {
        if (tick && clock_ns() >= next_tick) {
            tick(context);
            next_tick = clock_ns() + (uint64_t)TICK_MS * NS_PER_MS;
        }
        siginfo_t info;
        int number = sigtimedwait(&all, &info, &(struct timespec){.tv_nsec = (long)TICK_MS * NS_PER_MS});
        if (number > 0 && number != SIGCHLD)
            pass_on(child, &info);
    }
    return status;
}

/* Returns 0 once the command is running, or the errno of what failed. */
static int start_command(struct child *child, char **command, const sigset_t *mask, sighandler_t on_child)
{
    int failure[2], error = 0;
    if (pipe2(failure, O_CLOEXEC))
        return errno;
    child->pid = fork_bound();
    if (!child->pid) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(*command, command);
        error = errno;
        message_write(failure[1], &error, sizeof error);
        _exit(EXIT_CANNOT_RUN);
    }
    error = child->pid < 0 ? errno : 0;
    close(failure[1]);
    if (read(failure[0], &error, sizeof error) > 0)
        waitpid(child->pid, NULL, 0);
    close(failure[0]);
    return error;
}

int child_run(char **argv, int first, void (*tick)(void *), void *context)
{
    sigset_t all, mask;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &mask);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL); /* if it were ignored, the status would be lost */
    struct child child = {.line = -1};
    int error = start_command(&child, argv + first, &mask, on_child), line[2];
    if (error) {
        errno = error;
        return -1;
    }
    /* After the command, so that a signal which the witness has seen cannot have come too early for it. */
    if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, line)) {
        child.witness = fork_bound();
        if (!child.witness)
            become_witness(line[1], argv[first]);
        close(line[1]);
        child.line = line[0];
    }
    int status = supervise(&child, tick, context);
    if (child.witness > 0 && !kill(child.witness, SIGKILL))
        waitpid(child.witness, NULL, 0);
    close(child.line);
    return status;
}

int child_mirror_end(int status)
{
    enum { SHELL_SIGNAL_BASE = 128 };
    if (!WIFSIGNALED(status))
        return WEXITSTATUS(status);
    prctl(PR_SET_DUMPABLE, 0); /* the command's core file must not be replaced by ours */
    suffer(WTERMSIG(status));
    return SHELL_SIGNAL_BASE + WTERMSIG(status); /* a container's first process cannot signal itself */
}
