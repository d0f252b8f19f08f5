/* What `gpushim run` asks of the selector. */
#pragma once

#include <stdbool.h>

/* With a requirement set, chooses and claims GPUs for the command, perhaps waits, and says so on stderr. Then
 * it edits this process's environment, so that whatever it starts is one job on those GPUs. The claims last
 * as long as this process. Returns false, having said why, if the requirement is bad or unmet. */
bool selector_prepare_run(char **command);
