/* One version of one wrapped library, as shim/generate.py describes it. Its tables hold offsets, not
 * pointers, so loading the shim relocates and touches almost nothing. Any thread; never allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct library {
    const char *name;    /* "cublas" */
    const char *version; /* of the symbols that we export: "libcublas.so.13" */
    bool versioned;      /* the real symbols have that version too */
    bool by_pointer;     /* its wrappers are only ever handed out, never linked to */
    bool is_driver;
    bool counted; /* false where we only watch a few calls */
    int pending;  /* the result that means "not yet", or 0 */

    uint32_t key; /* for its functions' slots (short_path.h) */
    unsigned count;
    const char *texts;
    const uint32_t *offsets; /* into texts, for each function, in the order of their symbols */
    const int *status_values;
    const char *status_names;

    struct api **apis; /* for each function; NULL until its first call */
    uint8_t *passes;   /* for each function, what a thread must be inside to pass straight through it */
    void **handed;     /* for each function, the real pointer in whose place we handed out the wrapper */
    struct binding *bindings; /* binding.c's */
};

/* Ends with NULL. */
extern struct library *const libraries[];

struct description {
    const char *symbol; /* "cuMemAlloc_v2" */
    const char *name;   /* "cuMemAlloc" */
    bool returns_status;
    bool is_getter;    /* it neither queues work nor blocks */
    bool cannot_block; /* unless its stream's queue is full */
    bool is_sized;     /* it is a GEMM whose arguments tell its size */
    bool launches;     /* it is a kernel's launch */
    int slot;          /* of its short path, or -1 */
    bool legacy;       /* it takes the 32-bit types of CUDA 3.1 */
    /* Names joined by spaces, each after a letter for its kind: p pointer, c string, i signed, u unsigned,
     * f float, d double, x struct (its first 8 bytes). A dim3 is three, as "ugridDim.x". */
    const char *parameters;
};

struct description library_describe(const struct library *library, unsigned index);

/* The index of the first function whose symbol does not sort before this one. */
unsigned library_search(const struct library *library, const char *symbol);

static inline const char *library_symbol(const struct library *library, unsigned index)
{
    return index < library->count ? library->texts + library->offsets[index] : "";
}

/* "CUDA_ERROR_NO_DEVICE". For a value that the headers do not know, the number, written to `spare`. */
const char *library_status_name(const struct library *library, int status, char spare[24]);
