/* Reads the files that a command's texts and variables name in turn: settings, and the modules beside its
 * script. Any thread; never allocates. */
#pragma once

#include "selector/signs/texts.h"

void references_read(struct texts *texts, struct evidence *evidence, struct signs *signs);
