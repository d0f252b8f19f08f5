#include "profiler/gate.h"

#include <pthread.h>

static const char ptx[] = ".version 7.0\n"
                          ".target sm_50\n"
                          ".address_size 64\n"
                          ".visible .entry gpushim_empty() { ret; }\n"
                          ".visible .entry gpushim_gate(.param .u64 p0, .param .u32 p1, .param .u64 p2) {\n"
                          "    .reg .u64 slot, deadline, now;\n"
                          "    .reg .u32 ticket, seen;\n"
                          "    .reg .pred yes;\n"
                          "    ld.param.u64 slot, [p0];\n"
                          "    ld.param.u32 ticket, [p1];\n"
                          "    ld.param.u64 deadline, [p2];\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    add.u64 deadline, deadline, now;\n"
                          "AGAIN:\n"
                          "    mov.u64 now, %globaltimer;\n"
                          "    ld.volatile.global.u32 seen, [slot];\n"
                          "    setp.eq.u32 yes, seen, ticket;\n"
                          "    @yes ret;\n"
                          "    setp.lt.u64 yes, now, deadline;\n"
                          "    @yes bra AGAIN;\n"
                          "    st.volatile.global.u32 [slot+4], ticket;\n"
                          "    ret;\n"
                          "}\n";

static struct gate gate;

static void load_library(void)
{
    CUlibrary library;
    if (driver.cuLibraryLoadData(&library, ptx, NULL, NULL, 0, NULL, NULL, 0) ||
        driver.cuLibraryGetKernel(&gate.wait, library, "gpushim_gate") ||
        driver.cuLibraryGetKernel(&gate.empty, library, "gpushim_empty"))
        gate.wait = NULL;
}

const struct gate *gate_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    CUfunction loaded;
    if (!gate.wait || driver.cuKernelGetFunction(&loaded, gate.wait) ||
        driver.cuKernelGetFunction(&loaded, gate.empty))
        return NULL;
    return &gate;
}
