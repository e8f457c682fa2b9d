/* Schemas: numbers against strtod, dates against timegm, and failing allocations. */
#include "checking/checking.h"

#include <isokern/isokern.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static ik_schema *schema_of(ik_cell_kind kind) {
    ik_schema *schema = NULL;
    assert_ok(ik_schema_new(&schema));
    assert_ok(ik_schema_add(schema, &(ik_column){sizeof(ik_column), "x", .kind = kind}));
    return schema;
}

static void numbers_round_as_strtod_rounds_them(void **state) {
    (void)state;
    ik_schema *schema = schema_of(IK_CELL_NUMBER);
    for (int i = 0; i < 30000; i++) {
        char text[400];
        double found = 0, value = sin(i) * pow(10, i % 7 ? i % 41 - 20 : i % 419 - 320);
        snprintf(text, sizeof text, i % 2 ? "%.*e" : "%.*f", i % 5 ? i % 23 : i % 120, value);
        assert_ok(ik_schema_encode_cell(schema, 0, NULL, text, &found));
        if (found != strtod(text, NULL))
            fail_msg("%s gave %.17g", text, found);
    }
    ik_schema_free(schema);
}

static void every_date_counts_as_in_timegm(void **state) {
    (void)state;
    ik_schema *schema = schema_of(IK_CELL_DATE);
    for (int year = 1; year <= 9999; year += year < 1896 || year > 2104 ? 199 : 3)
        for (int day = 0; day < 12 * 31; day++) {
            char text[32];
            double found = 0;
            struct tm parts = {.tm_year = year - 1900, .tm_mon = day / 31, .tm_mday = day % 31 + 1};
            snprintf(text, sizeof text, "%04d-%02d-%02d", year, day / 31 + 1, day % 31 + 1);
            double days = (double)timegm(&parts) / 86400;
            bool exists = parts.tm_mon == day / 31;
            assert_int_equal(ik_schema_encode_cell(schema, 0, NULL, text, &found),
                             exists ? IK_OK : IK_ERR_VALUE);
            assert_true(!exists || found == days);
        }
    ik_schema_free(schema);
}

static ik_status infer_and_fit(ik_schema *schema, ik_gp_model **model) {
    const char *const rows[][2] = {{"b", "13/01/1970"}, {"A", "02/01/1970"}};
    ik_notation notation = {.size = sizeof notation};
    double x[2][3], y[] = {1, 2};
    for (int k = 0; k < 2; k++) {
        const char *cells[] = {rows[0][k], rows[1][k]};
        IK_TRY(ik_notation_infer(cells, 2, &notation));
        IK_TRY(ik_schema_infer(schema, k ? "day" : "kind", cells, 2, &notation, IK_INFER_KIND));
    }
    for (int i = 0; i < 2; i++)
        IK_TRY(ik_schema_encode(schema, NULL, rows[i], x[i]));
    ik_tensor inputs = ik_matrix(x, IK_HOST, IK_FLOAT64, 2, 3),
              targets = ik_vector(y, IK_HOST, IK_FLOAT64, 2);
    ik_gp_options options = {sizeof options, &IK_HOST, 1, .fixed = 1, .schema = schema};
    return ik_gp_fit(&options, &inputs, &targets, NULL, model);
}

static ik_status encode_by_a_saved_model(double row[3]) {
    char file[4096];
    size_t bytes = 0;
    int64_t place = 0;
    ik_schema *schema = NULL;
    ik_gp_model *model = NULL;
    IK_TRY(ik_names_match((const char *[]){"a"}, 1, (const char *[]){"A"}, 1, &place));
    IK_TRY(ik_schema_new(&schema));
    ik_status status = infer_and_fit(schema, &model);
    ik_schema_free(schema);
    if (status == IK_OK)
        status = ik_gp_save_memory(model, file, sizeof file, &bytes);
    ik_gp_free(model);
    IK_TRY(status);
    IK_TRY(ik_gp_load_memory(&(ik_gp_options){sizeof(ik_gp_options), &IK_HOST, .device_count = 1},
                             file, bytes, &model));
    status = ik_schema_encode(ik_gp_schema(model), NULL, (const char *[]){" a", "03/02/1970"}, row);
    ik_gp_free(model);
    return status;
}

static void a_model_keeps_its_schema_and_failures_leak_nothing(void **state) {
    (void)state;
    double row[3];
    int before = checking_live_resources();
    checking_reset();
    assert_ok(encode_by_a_saved_model(row));
    assert_memory_equal(row, ((double[]){1, 0, 33}), sizeof row);
    for (int nth = checking_allocations(); nth > 0; nth--) {
        checking_fail_allocation(nth);
        assert_int_equal(encode_by_a_saved_model(row), IK_ERR_MEMORY);
        assert_int_equal(checking_live_resources(), before);
    }
}

static void misuse_is_named(void **state) {
    (void)state;
    ik_schema *schema = schema_of(IK_CELL_TIME);
    const char *twice[] = {"\u00e9", "e\u0301 "};
    ik_column column = {sizeof column, "c", IK_CELL_CATEGORY, .categories = twice,
                        .category_count = 2};
    double row = 0;
    assert_fails(ik_schema_add(schema, &column), IK_ERR_VALUE, "twice");
    column.category_count = IK_SCHEMA_MAX_INPUTS;
    assert_fails(ik_schema_add(schema, &column), IK_ERR_SHAPE, "limit of 4096");
    assert_fails(ik_schema_column(schema, 1, &column), IK_ERR_ARGUMENT, "no column 1");
    assert_fails(ik_schema_encode(schema, NULL, twice, &row), IK_ERR_VALUE,
                 "column 'x': '\u00e9' is not a time");
    assert_ok(ik_schema_encode(schema, NULL, (const char *[]){NULL}, &row));
    assert_true(isnan(row));
    ik_schema_free(schema);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_round_as_strtod_rounds_them),
        cmocka_unit_test(every_date_counts_as_in_timegm),
        cmocka_unit_test(a_model_keeps_its_schema_and_failures_leak_nothing),
        cmocka_unit_test(misuse_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
