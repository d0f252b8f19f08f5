/* `scenes NAME...` plays short CUDA programs by name. One whose library's header is not installed is missing.
 */
#pragma once

#include "common/macros.h"
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MIB = 1 << 20 };

#define SCENE(name) EXPORT void scene_##name(void)

_Noreturn void scenes_fail(const char *text, int line);
#define REQUIRE(condition) ((condition) ? (void)0 : scenes_fail(#condition, __LINE__))
#define OK(call) REQUIRE(!(call))

/* A kernel of 5 us. The name must be a literal. */
void scenes_launch(const char *name);

/* Runs action() on this many threads at once, and waits for them. */
void scenes_on_threads(int count, void (*action)(void));
