/* The one part of estimate/ that touches the system: it maps a record's file. */
#include "profiler/estimate/estimate.h"

#include "common/macros.h"
#include "profiler/record/format.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const char *estimate_add_file(struct profile *profile, const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return strerror(errno);
    bool running = flock(descriptor, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
    struct stat status;
    const char *failure = "it is not a gpushim record";
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode) && status.st_size) {
        size_t size = (size_t)MIN(status.st_size, RECORD_MOST_BYTES);
        void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, descriptor, 0);
        if (bytes == MAP_FAILED) {
            failure = strerror(errno);
        } else {
            failure = estimate_add(profile, bytes, size, running ? ESTIMATE_LIVE_FILE : ESTIMATE_ENDED_FILE);
            munmap(bytes, size);
        }
    }
    close(descriptor);
    return failure;
}
