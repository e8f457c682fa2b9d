#include "plot/plot.h"

#include "output.h"
#include "plot/parts.h"

#include <stdlib.h>

static int draw(picture *p, fit_checks *checks) {
    const ik_schema *schema = p->data->schema;
    int64_t columns = ik_schema_columns(schema);
    ik_column first = column_at(schema, 0), last = column_at(schema, columns - 1);
    TRY(check(ik_gp_describe(p->model, &p->summary)));
    snprintf(p->title, sizeof p->title, "Gaussian process for %s", p->data->target_name);
    if (columns == 1 && !first.categories)
        return draw_curve(p, &first);
    const forecast *evidence = NULL;
    char rows[ROWS_TEXT_BYTES];
    TRY(find_evidence(checks, &evidence));
    describe_rows(checks, evidence, rows);
    int offset = columns == 2 && !first.categories && !last.categories ? MAPS_HEIGHT : 0;
    svg_begin(p->to, PANELS_WIDTH, offset + PANELS_HEIGHT, p->title);
    TRY(draw_panels(p, offset, evidence, rows));
    return offset ? draw_maps(p, &first, &last) : EXIT_OK;
}

int plot_fit(const char *path, fit_checks *checks) {
    output out = {0};
    TRY(output_open(&out, path));
    picture p = {out.stream, checks->model, {.size = sizeof p.summary}, .data = checks->data};
    int status = draw(&p, checks);
    svg_end(p.to);
    status = output_close(&out, status);
    free(p.chosen.values);
    free(p.altered.values);
    return status;
}
