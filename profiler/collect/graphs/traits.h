/* The attributes of a kernel's launch that can change its results. Pure. */
#pragma once

#include "profiler/collect/cuda/driver.h"

struct traits {
    uint32_t cluster; /* a hash of its sizes, or 0 */
    bool is_device_updatable;
};

/* Older headers do not name them all. */
enum { TRAIT_CLUSTER = 4, TRAIT_PREFERRED_CLUSTER = 11, TRAIT_DEVICE_UPDATABLE = 13 };

void traits_add(struct traits *traits, int attribute, const CUlaunchAttributeValue *value);

/* `config` may be NULL. */
struct traits traits_of(const CUlaunchConfig *config);
