/* cmocka, with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "common/macros.h"

#define TEST(name) static void name(void **state UNUSED)

#define assert_near(actual, expected, tolerance)                                                            \
    do {                                                                                                    \
        double actual_ = (actual), expected_ = (expected);                                                  \
        if (!(fabs(actual_ - expected_) <= (tolerance)))                                                    \
            fail_msg("%s is %.12g, not %.12g within %g", #actual, actual_, expected_, (double)(tolerance)); \
    } while (0)
