#include "dependent.h"

#include "common/macros.h"
#include <stdlib.h>

EXPORT void launch_dependent(CUmodule module, CUstream stream, unsigned blocks)
{
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUfunction function;
    if (cuModuleGetFunction(&function, module, "dependent") ||
        cuLaunchKernelEx(&(CUlaunchConfig){blocks, 1, 1, 1, 1, 1, 0, stream, &overlap, 1}, function, NULL,
                         NULL))
        abort();
}
