/* Finding libgpushim.so and putting it in LD_PRELOAD. */
#pragma once

#include <stdbool.h>

/* Adds the library that belongs to this command, in place of any other gpushim. False after saying why not.
 */
bool preload_add(void);
