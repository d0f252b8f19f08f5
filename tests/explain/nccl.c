#include "scenes.h"

#include <nccl.h>

SCENE(collectives)
{
    ncclComm_t communicator;
    OK(ncclCommInitAll(&communicator, 1, NULL));
    OK(ncclAllReduce(NULL, NULL, 1000, ncclFloat, ncclSum, communicator, NULL));
    OK(ncclGroupStart());
    for (int i = 0; i < 3; i++) {
        OK(ncclGroupStart());
        OK(ncclAllReduce(NULL, NULL, 500, ncclHalf, ncclSum, communicator, NULL) || ncclGroupEnd());
    }
    REQUIRE(ncclAllReduce(NULL, NULL, 777, ncclHalf, ncclSum, NULL, NULL));
    OK(ncclGroupEnd());
}
