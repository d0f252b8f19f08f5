/* A module that programs load. It is linked to one or another runtime, and to the driver. */
#include "cases.h"

EXPORT int plugin_version(void)
{
    int version = 0;
    MUST(cudaRuntimeGetVersion(&version));
    return version;
}

#ifndef VERSION_ONLY
EXPORT void plugin_launch(const char *name, int count)
{
    launch(name, count);
}

/* The compiler makes this a jump, so the wrapper never sees this module as its caller. */
EXPORT int plugin_jump(int *version)
{
    return cudaRuntimeGetVersion(version);
}

EXPORT void plugin_look_up(const char *symbol, void **found)
{
    MUST(cuInit(0));
    *found = dlsym(RTLD_DEFAULT, symbol);
}

static void *launch_from_thread(void *unused UNUSED)
{
    launch("constructor", 1);
    return NULL;
}

static void launch_at_exit(void)
{
    launch("at_exit", 1);
}

__attribute__((constructor)) static void construct(void)
{
    const char *action = getenv("PLUGIN");
    if (!action)
        return;
    if (!strcmp(action, "thread")) {
        pthread_join(start_thread(launch_from_thread, NULL), NULL);
        return;
    }
    atexit(launch_at_exit);
    launch("constructor", 1);
    if (!strcmp(action, "fork") && !fork())
        _exit((int)launch_on(NULL, "child", 1000));
    wait(NULL);
}

__attribute__((destructor)) static void destruct(void)
{
    if (getenv("PLUGIN"))
        launch("destructor", 1);
}
#endif
