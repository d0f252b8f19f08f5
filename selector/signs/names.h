/* What the name of an option, a variable or a setting says about the number that it is given. Pure. */
#pragma once

#include <stddef.h>

enum name_kind {
    NAME_UNKNOWN, /* nothing either way */
    NAME_OTHER,   /* it is no device: --seed, --num_gpus, -j */
    NAME_RANKS,   /* how many ranks there are: --world-size */
    NAME_CARDS,   /* how many GPUs it takes: --tp, --ngpus */
    NAME_MAYBE,   /* it may well be one: -d, -mg, --usecublas, --worker */
    NAME_DEVICE,  /* --gpu, deviceId, GPU_ID, set_device */
    NAME_DEVICES, /* a list of them, or how many: --gpus */
    NAME_RANK,    /* --rank, --process_id */
    NAME_SHARES,  /* a part of the work for each device: --tensor-split */
};

/* Letter case and the way that words are joined do not matter. */
enum name_kind names_classify(const char *name, size_t length);
