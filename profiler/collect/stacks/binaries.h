/* Records which build of a program or library ran, so that the command takes lines from no other. Any thread,
 * under no lock. */
#pragma once

#include <stdint.h>

/* `path` is as the frames give it, and `address` any in its code. Each call adds a small entry to the record.
 */
void binaries_note(const char *path, uintptr_t address);
