/* Makes the shim the tool that NVTX reports to. NVTX is compiled into each module that uses it, and on its
 * first use there loads the library that one variable names. Any thread. */
#pragma once

#define NVTX_TOOL_VARIABLE "NVTX_INJECTION64_PATH"

/* What getenv gives `caller` for that variable when the environment has none: the shim's own path, or NULL.
 */
char *nvtx_tool_path(const void *caller);

/* In the child of a fork. Async-signal-safe. */
void nvtx_after_fork(void);
