/* Carries a moved program's view of the machine to the processes that work for it, such as one that only
 * measures. The registry and the history must be open. One thread at a time; never allocates. */
#pragma once

#include "selector/ancestry.h"
#include "selector/view.h"

/* What a process needs to know of itself. None of it changes. */
struct family {
    int root; /* the process whose worker this one is, or itself */
    enum {
        FAMILY_PROGRAM,
        FAMILY_TOOL,    /* nvidia-smi or the like, which is as often a person's */
        FAMILY_GPUSHIM, /* our own command */
    } kind;
    uint64_t command; /* family_command_key() of the root */
};

/* A relative's view. */
struct heirloom {
    struct view view;
    uint64_t program; /* its id in the history */
    bool of_root;     /* it is that of this process's root and workers */
    bool same_list;   /* it has this process's CUDA_VISIBLE_DEVICES */
    bool surveys;     /* it compares GPUs in that view, so the numbers that it hands out are that view's */
};

struct family family_read(const struct ancestry *ancestry);

/* Names a command in the history, without reading any file: the same code in the same folder, with the same
 * verb and options, whatever their values. */
uint64_t family_command_key(int pid, const struct command *command);

/* Posts what others may need to know of this process, whose list has the key `list`. `root` shares it, unless
 * that is 0. */
void family_post(uint64_t program, uint64_t list, const struct view *view, int root);

/* The view that this process shares while it has no placement of its own; all zeros if none. */
struct heirloom family_find(const struct family *family);

/* For a tool: if a program reads how busy the GPUs are from it before it has been placed, that program must
 * not move later. */
void family_note_tool(void);
