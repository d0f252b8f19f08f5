/* A fraction as a bar of text. */
#pragma once

enum { BAR_MOST_WIDTH = 60 };

struct bar {
    char text[BAR_MOST_WIDTH + 3];
};

/* "[###.......]", with `width` cells between the brackets. Only 0 is empty, and only 1 is full. */
struct bar bar_text(double fraction, int width);
