/* The folder that GPUSHIM_DIR names. Any thread; never allocates. */
#pragma once

/* Makes what is missing of a path, so that every user can keep things in its last folder, as in /tmp. */
void folder_make_shared(char *path);
