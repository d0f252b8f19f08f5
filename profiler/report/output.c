#include "profiler/report/output.h"

#include "common/message.h"
#include "common/options.h"
#include "profiler/report/file.h"
#include "profiler/report/report.h"
#include <errno.h>
#include <string.h>

bool output_deliver(struct profile *profile, const char *destination)
{
    if (!strcmp(destination, "none"))
        return true;
    if (*destination) {
        char path[PATH_MAX];
        const char *extension = strrchr(destination, '.');
        report_writer *writer = extension && !strcasecmp(extension, ".json") ? json_write : text_write;
        int error = options_expand_path(destination, path)
                        ? report_save(path, writer, profile, &(struct report_settings){0})
                        : ENAMETOOLONG;
        if (!error)
            return true;
        message("cannot write the report to %s: %s", destination, strerror(error));
    }
    struct report_settings settings = report_settings_for_screen(message_stderr());
    return !file_send(message_stderr(), report_fill, &(struct report_job){text_write, profile, &settings});
}
