/* What a program's runs show of how it picks its devices. That outranks what its text suggests. One thread at
 * a time; never allocates. */
#pragma once

#include "selector/decision.h"

/* Names a program in the history. */
struct program {
    uint64_t key;      /* 0: it has no choice of device, so nothing can be learnt */
    uint64_t id;       /* the key, short enough to be told to other processes */
    uint64_t code_key; /* changes with what its code says of devices and arguments */
    uint64_t run;      /* changes with that, and with any argument or sign; as short as the id */
    uint64_t command;  /* family_command_key(), which is known before any file is read */
};

/* Corrects the request's signs and its count of cards by the program's earlier runs. */
void habits_recall(const struct program *program, struct request *request);

/* The job has so far worked on these device numbers. */
void habits_note_devices(const struct program *program, const struct request *request, uint64_t devices,
                         bool lone);

/* The job of a live process, whose `run` this is, has worked on so many first devices. That holds whatever
 * that process itself is seen to do. */
void habits_note_spread(uint64_t run, int devices);

/* A rank has worked on none but its launch's first devices. */
void habits_note_launch(const struct program *program, int ranks);

/* The program with this id means the driver's numbers, and is left alone from now on. */
void habits_note_choice(uint64_t id);

/* The command asks NVML before it starts CUDA. From now on it is placed at its first question, so that every
 * answer is about the card that it gets. */
void habits_note_asking(const struct program *program);

/* A run that has worked only on device 0. */
struct plain_run {
    bool outdone; /* another GPU was better */
    int status;   /* -1 until it exits */
};

/* The signs that such a run disproves stop counting, until they change. */
void habits_note_indifference(const struct program *program, const struct request *request,
                              const struct plain_run *run);
