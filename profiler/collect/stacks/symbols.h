/* Names an address in the process's code. Any thread; allocates, and reads the module's file. */
#pragma once

#include <stdint.h>

/* The symbol of the function at this offset in a module, for the caller to free, or NULL. */
char *symbols_find(const char *path, uintptr_t offset);

/* The same for the function that holds a return address. Takes the loader's lock. */
char *symbols_of_caller(const void *return_address);
