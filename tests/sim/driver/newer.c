/* Functions that no header declares, as a later driver will have them. */
#include "driver.h"

#define NEWER() REQUIRE(driver_version() >= SIM_NEWER_DRIVER, CUDA_ERROR_NOT_SUPPORTED)

API cuGraphNodeSetEnabled_v9(CUgraphExec executable, CUgraphNode node, unsigned enabled)
{
    NEWER();
    return cuGraphNodeSetEnabled(executable, node, enabled);
}

API cuGraphNewerPrint(long a, long b, long c, long d, long e, long f, long g, long h, long i, double x,
                      float y)
{
    NEWER();
    printf("%ld %ld %ld %ld %ld %ld %ld %ld %ld %g %g\n", a, b, c, d, e, f, g, h, i, x, y);
    return CUDA_SUCCESS;
}

/* These three do nothing. */
#define IDLE(name)           \
    API name(void)           \
    {                        \
        NEWER();             \
        return CUDA_SUCCESS; \
    }
IDLE(cuStreamNewerCapture)
IDLE(cuGraphNewerGetCount)
IDLE(cuGraphicsNewerMap)
