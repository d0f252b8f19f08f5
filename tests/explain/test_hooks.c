/* A hook names its functions and parameters in text, so the compiler cannot check them. This does. */
#include "shim/hook.h"
#include "tests/unit/unit.h"
#include <stdio.h>
#include <string.h>

enum { MOST_WORDS = 32 };

struct words {
    char text[512];
    char *each[MOST_WORDS + 1];
};

static char **split(struct words *words, const char *text, const char *separators)
{
    size_t count = 0;
    char *rest;
    assert_in_range(snprintf(words->text, sizeof words->text, "%s", text), 0, sizeof words->text - 1);
    for (char *word = strtok_r(words->text, separators, &rest); word;
         word = strtok_r(NULL, separators, &rest))
        words->each[count++] = word;
    words->each[count] = NULL;
    return words->each;
}

static unsigned count_matches(const char *functions, const char *parameters)
{
    unsigned count = 0;
    struct attached_hook attached;
    for (struct library *const *library = libraries; *library; library++)
        for (unsigned i = 0; i < (*library)->count; i++) {
            struct description function = library_describe(*library, i);
            count += hook_matches(&(struct hook){functions, parameters}, &function, &attached);
        }
    return count;
}

/* A function's library is told by the lower-case letters that begin its name. */
static bool is_built(const char *pattern)
{
    char prefix[64];
    int length = (int)strspn(pattern, "abcdefghijklmnopqrstuvwxyz");
    bool is_lt = !strncmp(pattern, "cublasLt", 8);
    snprintf(prefix, sizeof prefix, "%.*s%s", length, pattern,
             is_lt                           ? "Lt*"
             : strncmp(pattern, "cublas", 6) ? "[A-Z]*"
                                             : "Create");
    return count_matches(prefix, "");
}

#define EACH_HOOK(hook)                                                  \
    for (const struct hook *const *table = hook_tables; *table; table++) \
        for (const struct hook *hook = *table; (hook)->functions; (hook)++)

/* The headers of an older CUDA lack the newest functions, and a build may leave libraries out. */
static bool is_complete(void)
{
    return CUDA_VERSION >= 13000 && is_built("cudnn") && is_built("nccl") && is_built("cusolver") &&
           is_built("cublasLt") && is_built("cublas") && is_built("curand") && is_built("cuda");
}

TEST(each_name_in_a_hook_matches_a_function_with_its_parameters)
{
    struct words names;
    if (CUDA_VERSION < 13000)
        skip();
    EACH_HOOK(hook)
    {
        for (char **name = split(&names, hook->functions, " "); *name; name++)
            if (is_built(*name += **name == '!') && !count_matches(*name, hook->parameters))
                fail_msg("no function %s has the parameters %s", *name, hook->parameters);
    }
}

TEST(each_optional_or_alternative_parameter_exists_somewhere)
{
    struct words names;
    const char *newer = " size op "; /* of the copies with attributes, which CUDA 13.0 lacks */
    if (!is_complete())
        skip();
    EACH_HOOK(hook)
    {
        for (char **name = split(&names, hook->parameters, " |?"); *name; name++) {
            char word[64];
            snprintf(word, sizeof word, " %s ", *name);
            if (!count_matches(hook->functions, *name) && (CUDA_VERSION >= 13050 || !strstr(newer, word)))
                fail_msg("none of %s has the parameter %s", hook->functions, *name);
        }
    }
}

TEST(no_hook_names_more_parameters_than_fit)
{
    struct words names;
    EACH_HOOK(hook)
    {
        size_t count = 0;
        for (char **name = split(&names, hook->parameters, " "); *name; name++)
            count++;
        assert_in_range(count, 0, HOOK_MOST_ARGUMENTS);
    }
}

TEST(no_function_has_more_hooks_than_fit_with_every_option_on)
{
    for (struct library *const *library = libraries; *library; library++)
        for (unsigned i = 0; i < (*library)->count; i++) {
            struct description function = library_describe(*library, i);
            struct attached_hook attached;
            unsigned count = 0;
            EACH_HOOK(hook)
            {
                count += hook_matches(hook, &function, &attached);
            }
            if (count > HOOK_MOST_A_FUNCTION)
                fail_msg("%s has %u hooks", function.symbol, count);
        }
}

/* Libraries get the real pointers of those that launch nothing, and a hook would close any short path. */
TEST(the_drivers_getters_and_short_paths_have_no_hook_but_that_of_a_launch)
{
    unsigned checked = 0;
    for (struct library *const *library = libraries; *library; library++)
        for (unsigned i = 0; (*library)->is_driver && i < (*library)->count; i++) {
            struct description function = library_describe(*library, i);
            if ((function.slot >= 0 || function.is_getter) && ++checked &&
                api_prepare(*library, i)->hook_count != function.launches)
                fail_msg("%s has a hook", function.symbol);
        }
    assert_true(checked);
}

TEST(a_misspelt_parameter_matches_nothing)
{
    assert_true(count_matches("cuMemAlloc", "dptr bytesize"));
    assert_false(count_matches("cuMemAlloc", "dptr byteSize"));
}

/* For test_streams.py: each driver function that reaches the hooks on work, and how. */
static void list_work_hooks(struct library *driver_library)
{
    for (unsigned i = 0; i < driver_library->count; i++) {
        const struct api *api = api_prepare(driver_library, i);
        for (unsigned at = 0; at < api->hook_count; at++)
            for (const struct hook *const *table = (const struct hook *[]){hooks_transfers, hooks_work, NULL};
                 *table; table++)
                for (const struct hook *hook = *table; hook->functions; hook++)
                    if (hook == api->hooks[at].hook && hook->before)
                        printf("%s %s\n", api->description.symbol, hook->is_fallback ? "fallback" : "own");
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && !strcmp(argv[1], "--list")) {
        list_work_hooks(libraries[0]);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_name_in_a_hook_matches_a_function_with_its_parameters),
        cmocka_unit_test(each_optional_or_alternative_parameter_exists_somewhere),
        cmocka_unit_test(no_hook_names_more_parameters_than_fit),
        cmocka_unit_test(no_function_has_more_hooks_than_fit_with_every_option_on),
        cmocka_unit_test(the_drivers_getters_and_short_paths_have_no_hook_but_that_of_a_launch),
        cmocka_unit_test(a_misspelt_parameter_matches_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
