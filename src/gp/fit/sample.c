#include "gp/fit/sample.h"

#include "primitives/sort.h"
#include "runtime/threads.h"

#include <stdlib.h>
#include <string.h>

/* Rows that choose the axis of a split. */
enum { PROBED_ROWS = 256 };

ik_gp_sample ik_gp_random_sample(const ik_gp_problem *problem, int64_t rows) {
    ik_gp_sample sample = {{*problem}, 1, rows};
    sample.blocks->data.rows = rows;
    return sample;
}

static int compare_values(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double ik_gp_median(double *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, compare_values);
    return values[count / 2];
}

ik_status ik_gp_pick_rows(ik_pool *pool, const ik_gp_problem *problem, const int64_t *rows,
                          int64_t count, ik_gp_problem *picked) {
    *picked = *problem;
    picked->solver = IK_GP_AUTO;
    return ik_gp_gather_data(pool, rows, count, &picked->data);
}

/* ---- Cells ---- */

typedef struct tree {
    ik_pool *pool;
    const ik_gp_problem *problem;
    const double *lengthscale;
    int64_t cell_rows;
    ik_gp_sample *sample;
    int64_t *picked;
} tree;

/* NOLINTNEXTLINE(misc-no-recursion): each level halves the rows. */
static ik_status split(const tree *cut, ik_keyed_row *rows, int64_t count, int cells) {
    if (cells == 0)
        return IK_OK;
    if (count <= cut->cell_rows) {
        cut->sample->rows += count;
        for (int64_t i = 0; i < count; i++)
            cut->picked[i] = rows[i].row;
        return ik_gp_pick_rows(cut->pool, cut->problem, cut->picked, count,
                               &cut->sample->blocks[cut->sample->count++]);
    }
    IK_TRY(ik_check_cancel(cut->problem->device_set->host->queue.cancel));
    const ik_gp_data *data = &cut->problem->data;
    int64_t half = count / 2;
    ik_split_rows((ik_split_points){data->x, data->dims, cut->lengthscale, PROBED_ROWS}, rows,
                  count, half);
    /* Rows are shuffled, so this is a coin toss. */
    int lower = (cells + (int)(rows[half].row % 2)) / 2;
    IK_TRY(split(cut, rows, half, lower));
    return split(cut, rows + half, count - half, cells - lower);
}

static ik_status split_all(ik_pool *scratch, tree *cut, int cells) {
    int64_t count = cut->problem->data.rows;
    ik_keyed_row *rows;
    IK_TRY(IK_NEW(scratch, rows, count));
    IK_TRY(IK_NEW(scratch, cut->picked, cut->cell_rows));
    for (int64_t i = 0; i < count; i++)
        rows[i].row = i;
    return split(cut, rows, count, cells);
}

ik_status ik_gp_add_cells(ik_pool *pool, const ik_gp_problem *problem, const double *lengthscale,
                          int cells, int64_t cell_rows, ik_gp_sample *sample) {
    ik_pool scratch = {0};
    tree cut = {pool, problem, lengthscale, cell_rows, .sample = sample};
    return ik_pool_release(&scratch, split_all(&scratch, &cut, cells));
}
