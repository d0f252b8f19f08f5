/* The simulated cuSOLVER: only its dense handle. */
#include <cusolverDn.h>

#include "stream_handle.h"

STREAM_HANDLE(cusolverDn, cusolverStatus_t)
