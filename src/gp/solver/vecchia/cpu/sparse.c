/* The sparse products, with lanes over the columns. Each sum runs over a list in its order. */
#define IK_REAL_BITS 64
#include "gp/solver/vecchia/sparse_job.h"
#include "primitives/real.h"
#include "runtime/threads.h"

enum { POINTS_PER_TASK = 512, VECTORS = 4, CACHE_LINE = 8 };

typedef struct product {
    const ik_gp_sparse *matrix;
    const double *own, *from;
    int64_t columns;
    double *to;
    int64_t columns_per_task;
} product;

typedef struct sparse_row {
    const int32_t *neighbours;
    const double *weights;
    int count;
    double own, scale;
} sparse_row;

IK_INLINE sparse_row row_of(const ik_gp_sparse *matrix, int64_t i) {
    sparse_row row = {matrix->neighbours + i * matrix->width, matrix->weights + i * matrix->width,
                      matrix->width, matrix->own ? matrix->own[i] : 1,
                      matrix->scales ? matrix->scales[i] : 1};
    while (row.count && row.neighbours[row.count - 1] < 0)
        row.count--;
    return row;
}

IK_INLINE void multiply_vectors(const product *work, sparse_row row, int64_t i, int64_t column,
                                int vectors) {
    vreal sums[VECTORS];
    for (int v = 0; v < vectors; v++)
        sums[v] = row.own * vload(work->own + i * work->columns + column + v * LANES);
    for (int j = 0; j < row.count; j++) {
        const double *other = work->from + row.neighbours[j] * work->columns + column;
        for (int v = 0; v < vectors; v++)
            sums[v] = vfma(vsplat(-row.weights[j]), vload(other + v * LANES), sums[v]);
    }
    for (int v = 0; v < vectors; v++)
        vstore(work->to + i * work->columns + column + v * LANES, row.scale * sums[v]);
}

static void multiply_points(void *context, int64_t task, int thread) {
    (void)thread;
    const product work = *(const product *)context;
    int64_t end = ik_min((task + 1) * POINTS_PER_TASK, work.matrix->count);
    for (int64_t i = task * POINTS_PER_TASK; i < end; i++) {
        sparse_row row = row_of(work.matrix, i);
        int64_t column = 0;
        for (; column + VECTORS * LANES <= work.columns; column += VECTORS * LANES)
            multiply_vectors(&work, row, i, column, VECTORS);
        for (; column + LANES <= work.columns; column += LANES)
            multiply_vectors(&work, row, i, column, 1);
        for (; column < work.columns; column++) {
            double sum = row.own * work.own[i * work.columns + column];
            for (int j = 0; j < row.count; j++)
                sum -= row.weights[j] * work.from[row.neighbours[j] * work.columns + column];
            work.to[i * work.columns + column] = row.scale * sum;
        }
    }
}

/* Points share neighbours, so threads split the columns. */
static void add_columns(void *context, int64_t task, int thread) {
    (void)thread;
    const product work = *(const product *)context;
    int64_t first = task * work.columns_per_task;
    int64_t count = ik_min(work.columns_per_task, work.columns - first);
    for (int64_t i = 0; work.own != work.to && i < work.matrix->count; i++)
        for (int64_t at = i * work.columns + first; at < i * work.columns + first + count; at++)
            work.to[at] = work.own ? work.own[at] : 0;
    for (int64_t i = 0; i < work.matrix->count; i++) {
        sparse_row row = row_of(work.matrix, i);
        const double *from = work.from + i * work.columns + first;
        for (int j = -1; j < row.count; j++) {
            double *to = work.to + (j < 0 ? i : row.neighbours[j]) * work.columns + first;
            double weight = row.scale * (j < 0 ? row.own : -row.weights[j]);
            int64_t c = 0;
            for (; c + LANES <= count; c += LANES)
                vstore(to + c, vfma(vsplat(weight), vload(from + c), vload(to + c)));
            for (; c < count; c++)
                to[c] += weight * from[c];
        }
    }
}

static void pair_points(void *context, int64_t task, int thread) {
    (void)thread;
    const product work = *(const product *)context;
    int64_t end = ik_min((task + 1) * POINTS_PER_TASK, work.matrix->count);
    int width = work.matrix->width;
    for (int64_t link = task * POINTS_PER_TASK * width; link < end * width; link++) {
        int64_t other = work.matrix->neighbours[link], c = 0;
        const double *a = work.own + link / width * work.columns;
        const double *b = work.from + ik_max(other, 0) * work.columns;
        vreal sums = {0};
        double sum = 0;
        for (; c + LANES <= work.columns; c += LANES)
            sums = vfma(vload(a + c), vload(b + c), sums);
        for (; c < work.columns; c++)
            sum += a[c] * b[c];
        for (int lane = 0; lane < LANES; lane++)
            sum += sums[lane];
        work.to[link] = other < 0 ? 0 : sum;
    }
}

static void substitute(const product *work) {
    for (int64_t place = 0; place < work->matrix->count; place++) {
        int64_t i = work->matrix->order[place];
        sparse_row row = row_of(work->matrix, i);
        double sums[IK_GP_BATCH];
        for (int c = 0; c < work->columns; c++)
            sums[c] = work->from[i * work->columns + c] / row.scale;
        for (int j = 0; j < row.count; j++)
            for (int c = 0; c < work->columns; c++)
                sums[c] += row.weights[j] * work->to[row.neighbours[j] * work->columns + c];
        for (int c = 0; c < work->columns; c++)
            work->to[i * work->columns + c] = sums[c] / row.own;
    }
}

ik_status IK_ISA_NAME(ik_gp_sparse_cpu)(const ik_queue *queue, const ik_gp_sparse_job *job) {
    product work = {
        &job->matrix, job->own, job->from,
        job->columns, job->to,  ik_round_up(ik_ceil_div(job->columns, queue->threads), CACHE_LINE)};
    if (job->step == IK_GP_SPARSE_SUBSTITUTE) {
        substitute(&work);
        return IK_OK;
    }
    if (job->step == IK_GP_SPARSE_TRANSPOSE)
        return ik_parallel_for(queue->threads, queue->cancel,
                               ik_ceil_div(work.columns, work.columns_per_task), add_columns,
                               &work);
    return ik_parallel_for(queue->threads, queue->cancel,
                           ik_ceil_div(job->matrix.count, POINTS_PER_TASK),
                           job->step == IK_GP_SPARSE_PAIRS ? pair_points : multiply_points, &work);
}
