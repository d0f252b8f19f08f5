/* What follows from a declaration, for every table in tables.def, with rows made up from its fields. */
#include "profiler/profile/filter.h"
#include "profiler/profile/load.h"
#include "profiler/report/report.h"
#include "tests/unit/known_time.h"
#include "tests/unit/unit.h"
#include <stdlib.h>
#include <string.h>

/* Every number of a row is `number`, but for a GPU. */
static void add_rows(struct profile *profile, int64_t gpu, int number)
{
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        union any_row row;
        memset(&row, 0, sizeof row);
        for (const struct field *field = schema_of(table)->fields; field->name; field++) {
            int value = field->role & ROLE_GPU ? (int)gpu : field->rule == RULE_KEY ? 1 : number;
            if (field->type == FIELD_TEXT)
                FIELD_OF(const char *, &row, field) = value == 1 ? "kernel" : "later";
            else if (field->type == FIELD_REAL)
                FIELD_OF(double, &row, field) = value;
            else if (field->type == FIELD_FLAG)
                FIELD_OF(bool, &row, field) = value == 1;
            else if (field->type != FIELD_STATS)
                FIELD_OF(int64_t, &row, field) = value;
            for (int i = 0; field->type == FIELD_STATS && i < value; i++)
                stats_add(&FIELD_OF(struct stats, &row, field), 1000);
        }
        profile_add(profile, table, &row);
        schema_free_row(table, &row);
    }
}

static char *written(struct profile *profile, report_writer *writer)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    assert_int_equal(report_write(out, writer, profile, &(struct report_settings){0}), 0);
    fclose(out);
    profile_free(profile);
    return text;
}

TEST(each_field_merges_by_its_rule)
{
    static const int expected[] = {[RULE_KEY] = 1, [RULE_SUM] = 3, [RULE_MAX] = 2, [RULE_FIRST] = 1};
    struct profile profile = {0};
    add_rows(&profile, 1, 1);
    add_rows(&profile, 1, 2);
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        assert_int_equal(profile.tables[table].count, 1);
        const void *row = profile.tables[table].rows[0];
        for (const struct field *field = schema_of(table)->fields; field->name; field++) {
            if (field->type == FIELD_TEXT)
                assert_string_equal(FIELD_OF(char *, row, field), "kernel");
            else if (field->type == FIELD_REAL)
                assert_near(FIELD_OF(double, row, field),
                            field->rule == RULE_HYPOT ? sqrt(5) : expected[field->rule], 1e-12);
            else if (field->type == FIELD_FLAG)
                assert_int_equal(FIELD_OF(bool, row, field), field->rule != RULE_BOTH);
            else if (field->type == FIELD_STATS)
                assert_near(FIELD_OF(struct stats, row, field).total, 3000, 0);
            else
                assert_int_equal(FIELD_OF(int64_t, row, field), expected[field->rule]);
        }
    }
    profile_free(&profile);
}

TEST(each_table_comes_back_from_json)
{
    struct profile profile = {0};
    add_rows(&profile, 1, 2);
    char *first = written(&profile, json_write);
    assert_null(json_load(&profile, first, strlen(first)));
    for (enum table_id table = 0; table < TABLE_COUNT; table++)
        assert_int_equal(profile.tables[table].count, 1);
    char *second = written(&profile, json_write);
    assert_string_equal(first, second);
    free(first);
    free(second);
}

TEST(each_table_is_in_the_sheet_unless_it_opts_out)
{
    struct profile profile = {0};
    add_rows(&profile, 1, 1);
    char *sheet = written(&profile, csv_write), start[64];
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        snprintf(start, sizeof start, "\n%s,", schema_of(table)->name);
        assert_int_equal(!strstr(sheet, start), schema_of(table)->csv_place == NOT_IN_CSV);
    }
    free(sheet);
}

TEST(a_filter_by_gpu_leaves_each_table_the_rows_of_that_gpu)
{
    struct profile profile = {0};
    bool cut = false;
    add_rows(&profile, 0, 1);
    add_rows(&profile, 5, 1);
    assert_null(filter_input(&(struct filter){.gpus = {{{5, 5}}, 1}}, &profile, &cut));
    assert_true(cut);
    for (enum table_id table = 0; table < TABLE_COUNT; table++) {
        assert_int_equal(profile.tables[table].count, table == TABLE_notes ? 2 : 1);
        const struct field *gpu = schema_field(table, "gpu", FIELD_INTEGER);
        if (gpu)
            assert_int_equal(FIELD_OF(int64_t, profile.tables[table].rows[0], gpu), 5);
    }
    profile_free(&profile);
}

TEST(a_group_by_sums_the_rows_that_agree_in_its_columns)
{
    struct profile profile = {0}, groups = {0};
    profile_add_work(&profile, &(struct work_row){"kernel", "a", .phase = "x", .gpu = 0, .count = 1});
    profile_add_work(&profile, &(struct work_row){"kernel", "b", .phase = "x", .gpu = 1, .count = 2});
    profile_add_work(&profile, &(struct work_row){"copy", "c", .phase = "x", .gpu = 1, .count = 4});
    profile_add_work(&profile, &(struct work_row){"kernel", "a", .gpu = 1, .count = 8});
    struct query query = {TABLE_work, BY(work, phase) | BY(work, gpu)};
    profile_group(&groups, &profile, query);
    for (size_t i = 0; i < profile.work.count; i++) {
        const struct work_row *group = profile_find_group(&groups, query, profile.work.rows[i]);
        assert_int_equal(group->count, ((int[]){1, 6, 6, 8})[i]);
        assert_string_equal(group->name, "");
    }
    assert_null(profile_find_group(&groups, query, &(struct work_row){.gpu = 0}));
    profile_free(&groups);
    profile_free(&profile);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_field_merges_by_its_rule),
        cmocka_unit_test(each_table_comes_back_from_json),
        cmocka_unit_test(each_table_is_in_the_sheet_unless_it_opts_out),
        cmocka_unit_test(a_filter_by_gpu_leaves_each_table_the_rows_of_that_gpu),
        cmocka_unit_test(a_group_by_sums_the_rows_that_agree_in_its_columns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
