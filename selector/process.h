/* Other processes, as /proc shows them. Any thread; allocates. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct process {
    int parent;
    uint64_t started; /* in the ticks of process_now() */
    char name[16];    /* the program's name, which holds none of its arguments */
};

bool process_read(int pid, struct process *process);

/* Clock ticks since the machine started. */
uint64_t process_now(void);

/* Calls `visit` with each word of a process's file, such as "cmdline" or "environ". */
void process_each_word(int pid, const char *file, char separator,
                       void (*visit)(void *context, const char *word), void *context);

/* The name of a process's user, or the number; empty if the process cannot be seen. */
struct process_user {
    char text[40];
} process_user(int pid);

/* "alice's python, pid 4120", or as much of it as can be seen. */
struct process_words {
    char text[96];
} process_describe(int pid);

/* Tells this process's namespace of a kind ("pid", "net") from another container's. */
uint64_t process_namespace(const char *kind);
