#include "common/folder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Whatever the umask, and never through a link that was put in its place meanwhile. */
static void make(const char *path, mode_t mode)
{
    int folder = mkdir(path, mode) ? -1 : open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder >= 0) {
        fchmod(folder, mode);
        close(folder);
    }
}

void folder_make_shared(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')) && slash[strspn(slash, "/")];) {
        *slash = '\0';
        make(path, 0755);
        *slash = '/';
    }
    make(path, 01777);
}
