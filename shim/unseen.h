/* Sets driver_has_unseen_graph_calls. A driver that is newer than our headers has functions for which there
 * is no wrapper, and whose arguments we do not know. Any thread; never allocates. */
#pragma once

#include <stdbool.h>

/* Whether a driver function of this name, with or without its version, could change or launch a graph. */
bool unseen_touches_graphs(const char *name);

/* The same for a symbol, but only if it has no wrapper. */
bool unseen_is_graph_symbol(const char *symbol);

/* What to hand out in place of such a function: it sets the flag and jumps there. */
void *unseen_hand_out(void *real);

/* The function behind what was handed out, or NULL for any other address. */
void *unseen_behind(const void *address);

/* Sets the flag if a module links such a function, whose calls then pass nothing of ours. */
void unseen_check_links(void);
