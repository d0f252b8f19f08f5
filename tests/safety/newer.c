/* Reaches for a function of a driver that is newer than any header: `newer HOW NAME`. It prints whether the
 * shim has noticed once it has asked for the function, and once it has called it. The variable FLAG_AT is how
 * far the shim's flag lies behind gpushim_first_copy. As a module, this file links such a function. */
#include "cases.h"

#ifdef LINKED
CUresult LINKED(void);

EXPORT CUresult linked_call(void)
{
    return LINKED();
}
#else
static void show_flag(void)
{
    const volatile bool *first_copy = dlsym(RTLD_DEFAULT, "gpushim_first_copy");
    printf("flag %d\n", first_copy[strtol(getenv("FLAG_AT") ?: "", NULL, 10)]);
}

static void call(void *function)
{
    CUresult (*typed)(long, long, long, long, long, long, long, long, long, double, float) = function;
    Dl_info place;
    MUST(!function || !dladdr(function, &place) || !strstr(place.dli_fname, "libcuda.so"));
    show_flag();
    typed(0, 0, 3, 4, 5, 6, 7, 8, 9, 0.5, 0.25F);
    show_flag();
}

static void by_address(const char *name)
{
    void *function, *again;
    MUST(cuGetProcAddress(name, &function, SIM_NEWER_DRIVER, 0, NULL));
    for (int i = 0; i < 100; i++)
        MUST(cuGetProcAddress(name, &again, SIM_NEWER_DRIVER, 0, NULL) || again != function);
    call(function);
}

static void by_handle(const char *name)
{
    call(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
}

static void by_default(const char *name)
{
    call(dlsym(RTLD_DEFAULT, name));
}

/* A module comes after the first launch of a graph, and after another has gone. */
static void by_module(const char *path)
{
    CUgraph graph;
    CUgraphExec executable;
    void *gone = dlopen("libanl.so.1", RTLD_NOW);
    MUST(!gone || cudaFree(NULL) || cuGraphCreate(&graph, 0));
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0) || cuGraphLaunch(executable, NULL));
    show_flag();
    MUST(dlclose(gone) || !dlopen(path, RTLD_LAZY));
    MUST(cuGraphLaunch(executable, NULL));
    show_flag();
}

int main(int argc UNUSED, char **argv)
{
    static const struct named_case cases[] = {
        CASE(by_address), CASE(by_handle), CASE(by_default), CASE(by_module), {NULL}};
    MUST(cuInit(0));
    return run_case(argv, cases);
}
#endif
