#include "profiler/report/report.h"
#include "profiler/report/table.h"

bool text_write(FILE *out, struct profile *profile, const struct report_settings *settings)
{
    static const struct table_column columns[] = {{"Host time"}, {"GPU time"}, {"Count"}, {"Name"}, {0}};
    struct table table = {columns, settings->width};
    for (size_t i = 0; i < profile->calls.count; i++) {
        const struct call_row *row = profile->calls.rows[i];
        table_text(&table, text_duration(row->host.total).text);
        table_text(&table, row->gpu.moments.samples ? text_duration(row->gpu.total).text : "");
        table_text(&table, table_count(row->count).text);
        table_text(&table, row->name);
    }
    for (size_t i = 0; i < profile->kernels.count; i++) {
        const struct kernel_row *row = profile->kernels.rows[i];
        table_text(&table, "");
        table_text(&table, row->gpu.moments.samples ? text_duration(row->gpu.total).text : "");
        table_text(&table, table_count(row->count).text);
        table_text(&table, row->symbol);
    }
    return table_print(&table, out);
}
