/* Another tool that listens to NVTX. */
#include "common/macros.h"
#include <stdio.h>

EXPORT int InitializeInjectionNvtx2(void *get_table UNUSED) /* NOLINT: NVTX's name */
{
    puts("the other tool listens");
    return 1;
}
