#include "plot/plot.h"

#include "output.h"
#include "plot/parts.h"

#include <stdlib.h>

/* Of several targets, each has a picture below the last. */
enum { MOST_DRAWN = 8 };

static int draw(picture *p, fit_checks *checks) {
    const dataset *data = p->data;
    int64_t columns = ik_schema_columns(data->schema);
    ik_column first = column_at(data->schema, 0), last = column_at(data->schema, columns - 1);
    int drawn = data->target_count < MOST_DRAWN ? (int)data->target_count : MOST_DRAWN;
    bool curve = columns == 1 && !first.categories;
    int offset = columns == 2 && !first.categories && !last.categories ? MAPS_HEIGHT : 0;
    int height = curve ? CURVE_HEIGHT : offset + PANELS_HEIGHT;
    const forecast *evidence = NULL;
    char title[LABEL_BYTES], rows[ROWS_TEXT_BYTES];
    TRY(check(ik_gp_describe(p->model, &p->summary)));
    if (!curve)
        TRY(find_evidence(checks, &evidence));
    if (drawn == data->target_count && drawn > 1)
        snprintf(title, sizeof title, "Gaussian process for %d targets", drawn);
    else if (data->target_count > 1)
        snprintf(title, sizeof title, "Gaussian process for %d of %" PRId64 " targets", drawn,
                 data->target_count);
    else
        snprintf(title, sizeof title, "Gaussian process for %s", data->target_names[0]);
    svg_begin(p->to, curve ? CURVE_WIDTH : PANELS_WIDTH, drawn * height, title);
    for (p->target = 0; p->target < drawn; p->target++) {
        if (drawn > 1)
            fprintf(p->to, "<g transform=\"translate(0 %d)\">\n", (int)p->target * height);
        if (curve) {
            TRY((data->classes ? draw_class_curves : draw_curve)(p, &first));
        } else {
            describe_rows(checks, evidence, p->target, rows);
            TRY(draw_panels(p, offset, evidence, rows));
        }
        if (offset)
            TRY(draw_maps(p, &first, &last));
        if (drawn > 1)
            fputs("</g>\n", p->to);
    }
    return EXIT_OK;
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
