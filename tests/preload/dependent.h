/* A dependent launch from a library of its own, which a test can copy to where a framework has its. */
#pragma once

#include <cuda.h>

void launch_dependent(CUmodule module, CUstream stream, unsigned blocks);
