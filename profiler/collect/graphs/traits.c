#include "profiler/collect/graphs/traits.h"

#include "common/macros.h"
#include "common/map.h"

/* Both kinds of cluster begin with their three sizes, and a cluster of one block is none. */
void traits_add(struct traits *traits, int attribute, const CUlaunchAttributeValue *value)
{
    bool is_cluster = attribute == TRAIT_CLUSTER || attribute == TRAIT_PREFERRED_CLUSTER;
    if (is_cluster && value->clusterDim.x * value->clusterDim.y * value->clusterDim.z > 1)
        traits->cluster += (uint32_t)map_hash((uint64_t)attribute, value, sizeof value->clusterDim);
    traits->is_device_updatable |=
        attribute == TRAIT_DEVICE_UPDATABLE && value->cooperative; /* its first int */
}

HOT struct traits traits_of(const CUlaunchConfig *config)
{
    struct traits traits = {0};
    for (unsigned i = 0; config && config->attrs && i < config->numAttrs; i++)
        traits_add(&traits, config->attrs[i].id, &config->attrs[i].value);
    return traits;
}
