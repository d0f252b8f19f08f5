#include "cli/bar.h"

#include "common/macros.h"
#include <math.h>
#include <string.h>

struct bar bar_text(double fraction, int width)
{
    struct bar bar = {"["};
    width = MIN(MAX(width, 2), BAR_MOST_WIDTH);
    int filled = fraction >= 1  ? width
                 : fraction > 0 ? MIN(MAX((int)lround(fraction * width), 1), width - 1)
                                : 0;
    memset(bar.text + 1, '.', (size_t)width);
    memset(bar.text + 1, '#', (size_t)filled);
    bar.text[width + 1] = ']';
    return bar;
}
