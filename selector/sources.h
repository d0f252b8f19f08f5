/* Gathers the signs that this process chooses its own device, from one table of sources. One thread at a
 * time; allocates. */
#pragma once

#include "selector/family.h"
#include "selector/habits.h"

/* Fills in the request's signs and its count of cards, as far as earlier runs have borne them out. */
struct program sources_gather(const struct machine *machine, const struct origin *origin,
                              const struct ancestry *ancestry, struct request *request);
