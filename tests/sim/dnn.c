/* The simulated cuDNN: only its handle. */
#include <cudnn.h>

#include "stream_handle.h"

STREAM_HANDLE(cudnn, cudnnStatus_t)
