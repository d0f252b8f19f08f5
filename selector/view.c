#include "selector/view.h"

#include <string.h>

unsigned view_real(const struct view *view, unsigned index)
{
    return index < MAX_GPUS ? index ^ view->flips[index] : index;
}

unsigned view_seen(const struct view *view, unsigned real)
{
    for (unsigned index = 0; index < MAX_GPUS; index++)
        if (view_real(view, index) == real)
            return index;
    return real;
}

void view_set(struct view *view, unsigned index, unsigned real)
{
    unsigned other = view_seen(view, real);
    view->flips[other] = (uint8_t)(other ^ view_real(view, index));
    view->flips[index] = (uint8_t)(index ^ real);
}

bool view_equal(const struct view *one, const struct view *other)
{
    return !memcmp(one, other, sizeof *one);
}

bool view_is_plain(const struct view *view)
{
    return view_equal(view, &(struct view){0});
}
