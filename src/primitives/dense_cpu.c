/* Dense algebra on the CPU: our threads over tiles, single-threaded OpenBLAS inside each.
 * Tile shapes depend on the sizes alone, and a cancelled job stops within one tile. */
#include "primitives/dense.h"
#include "primitives/subnormals.h"
#include "runtime/blas.h"
#include "runtime/threads.h"

#include <stdatomic.h>

enum {
    /* OpenBLAS's triangular kernels run at a fraction of its product's speed, so recursion leaves
     * them only small triangles. */
    LEAF = 32,
    /* Up to this triangle, a thread takes a strip of right-hand sides through the whole solve,
     * which saves the many meetings of a shared recursion. */
    STRIP_TRIANGLE = 1024,
    NARROWEST_STRIP = 48,
    MOST_STRIPS = 64,
    SMALLEST_TILE = 64,
    LARGEST_TILE = 1024,
    SMALL_PRODUCT = 1 << 19, /* multiply-adds that are not worth waking a thread for */
    MAP_STRIP = 1 << 15
};

static const double one = 1;

typedef struct blas_tasks {
    const ik_blas *blas;
    void (*run)(const ik_blas *blas, const void *job, int64_t task);
    const void *job;
    atomic_bool lacks_room;
} blas_tasks;

/* Far-apart points give subnormal products. */
static void run_without_subnormals(void *context, int64_t task, int thread) {
    (void)thread;
    blas_tasks *tasks = context;
    if (!ik_blas_enter()) {
        tasks->lacks_room = true;
        return;
    }
    unsigned mode = ik_flush_subnormals(IK_FLUSH_RESULTS | IK_FLUSH_INPUTS);
    tasks->run(tasks->blas, tasks->job, task);
    ik_blas_leave();
    ik_restore_subnormals(mode);
}

static ik_status no_room(void) {
    return IK_FAIL(IK_ERR_MEMORY, "out of memory on cpu: no address space is left (see ulimit -v)");
}

static ik_status run_tasks(const ik_queue *queue, int64_t count, blas_tasks tasks) {
    IK_TRY(ik_blas_load(&tasks.blas));
    IK_TRY(ik_parallel_for(queue->threads, queue->cancel, count, run_without_subnormals, &tasks));
    return tasks.lacks_room ? no_room() : IK_OK;
}

/* ---- Products ---- */

typedef struct tiled_product {
    const ik_dense_product *product;
    int64_t edge, tiles_down;
} tiled_product;

static void multiply_tile(const ik_blas *blas, const void *job, int64_t task) {
    const tiled_product *tiled = job;
    const ik_dense_product *p = tiled->product;
    int64_t row = task % tiled->tiles_down * tiled->edge;
    int64_t column = task / tiled->tiles_down * tiled->edge;
    if (p->lower && row < column)
        return;
    int m = (int)ik_min(tiled->edge, p->c.rows - row);
    int n = (int)ik_min(tiled->edge, p->c.columns - column);
    int k = (int)(p->transpose_a ? p->a.rows : p->a.columns);
    int lda = (int)p->a.stride, ldb = (int)p->b.stride, ldc = (int)p->c.stride;
    const double *a = p->a.data + (p->transpose_a ? row * lda : row);
    const double *b = p->b.data + (p->transpose_b ? column : column * ldb);
    double *c = p->c.data + row + column * ldc;
    const char *form_a = p->transpose_a ? "T" : "N", *form_b = p->transpose_b ? "T" : "N";
    if (p->lower && row == column)
        blas->dsyrk("L", form_a, &n, &k, &p->alpha, a, &lda, &p->beta, c, &ldc, 1, 1);
    else if (p->c.columns == 1 && !p->transpose_b && k > 0) /* dgemm would first copy all of a */
        blas->dgemv(form_a, p->transpose_a ? &k : &m, p->transpose_a ? &m : &k, &p->alpha, a, &lda,
                    b, &(int){1}, &p->beta, c, &(int){1}, 1);
    else
        blas->dgemm(form_a, form_b, &m, &n, &k, &p->alpha, a, &lda, b, &ldb, &p->beta, c, &ldc, 1,
                    1);
}

/* Large tiles repack their operands less often; small ones keep more threads busy. */
static int64_t tile_edge(int64_t length) {
    int64_t pieces = length < 512 ? 2 : length < 2048 ? 4 : 8;
    int64_t edge = ik_round_up(ik_ceil_div(length, pieces), 16);
    return ik_min(ik_max(edge, SMALLEST_TILE), LARGEST_TILE);
}

static ik_status multiply(ik_dense_engine *engine, const ik_dense_product *product) {
    ik_dense c = product->c;
    int64_t edge = tile_edge(ik_max(c.rows, c.columns));
    int64_t depth = product->transpose_a ? product->a.rows : product->a.columns;
    if (depth > 8 * LARGEST_TILE)
        edge = ik_min(edge, LARGEST_TILE / 2);
    if (c.rows * c.columns * depth <= SMALL_PRODUCT)
        edge = ik_max(c.rows, c.columns);
    tiled_product tiled = {product, edge, ik_ceil_div(c.rows, edge)};
    return run_tasks(engine->queue, tiled.tiles_down * ik_ceil_div(c.columns, edge),
                     (blas_tasks){.run = multiply_tile, .job = &tiled});
}

/* Where a recursion runs: on the engine's threads, or with `blas` inside one task. */
typedef struct runner {
    ik_dense_engine *engine;
    const ik_blas *blas;
} runner;

static ik_status subtract(runner on, ik_dense_product product) {
    product.alpha = -1;
    product.beta = 1;
    if (!on.blas)
        return multiply(on.engine, &product);
    multiply_tile(on.blas, &(tiled_product){&product, ik_max(product.c.rows, product.c.columns), 1},
                  0);
    return IK_OK;
}

/* ---- Triangular solves ---- */

typedef enum solve_form { LEFT, LEFT_TRANSPOSED, RIGHT_TRANSPOSED } solve_form;

static ik_status solve_form_of(runner on, ik_dense factor, solve_form form, ik_dense b);

typedef struct strip_solve {
    ik_dense factor, b;
    solve_form form;
    int64_t width;
} strip_solve;

static void solve_strip(const ik_blas *blas, const void *job, int64_t task) {
    const strip_solve *whole = job;
    ik_dense b = whole->b;
    int64_t first = task * whole->width;
    solve_form_of(
        (runner){.blas = blas}, whole->factor, whole->form,
        whole->form == RIGHT_TRANSPOSED
            ? ik_dense_part(b, first, 0, ik_min(whole->width, b.rows - first), b.columns)
            : ik_dense_part(b, 0, first, b.rows, ik_min(whole->width, b.columns - first)));
}

static ik_status solve_in_strips(const ik_queue *queue, ik_dense factor, solve_form form,
                                 ik_dense b) {
    int64_t sides = form == RIGHT_TRANSPOSED ? b.rows : b.columns;
    /* An even count, and wide strips where there are enough of them. */
    int64_t pairs = ik_min(ik_ceil_div(sides, 4 * NARROWEST_STRIP), MOST_STRIPS / 2);
    int64_t width = ik_max(ik_round_up(ik_ceil_div(sides, 2 * pairs), 16), NARROWEST_STRIP);
    width = ik_min(width, LARGEST_TILE);
    return run_tasks(
        queue, ik_ceil_div(sides, width),
        (blas_tasks){.run = solve_strip, .job = &(strip_solve){factor, b, form, width}});
}

typedef struct halves {
    ik_dense first, between, second;
} halves;

static halves split_triangle(ik_dense triangle) {
    int64_t first = ik_round_up(triangle.rows / 2, 16), second = triangle.rows - first;
    return (halves){ik_dense_part(triangle, 0, 0, first, first),
                    ik_dense_part(triangle, first, 0, second, first),
                    ik_dense_part(triangle, first, first, second, second)};
}

static ik_status solve_form_of(runner on, ik_dense factor, solve_form form, ik_dense b) {
    bool right = form == RIGHT_TRANSPOSED;
    if (!on.blas && factor.rows <= STRIP_TRIANGLE)
        return solve_in_strips(on.engine->queue, factor, form, b);
    if (on.blas && factor.rows <= LEAF) {
        int m = (int)b.rows, n = (int)b.columns, lda = (int)factor.stride, ldb = (int)b.stride;
        on.blas->dtrsm(right ? "R" : "L", "L", form == LEFT ? "N" : "T", "N", &m, &n, &one,
                       factor.data, &lda, b.data, &ldb, 1, 1, 1, 1);
        return IK_OK;
    }
    halves l = split_triangle(factor);
    int64_t split = l.first.rows, rest = l.second.rows;
    ik_dense early = ik_dense_part(b, 0, 0, right ? b.rows : split, right ? split : b.columns);
    ik_dense late = right ? ik_dense_part(b, 0, split, b.rows, rest)
                          : ik_dense_part(b, split, 0, rest, b.columns);
    if (form == LEFT_TRANSPOSED) {
        IK_TRY(solve_form_of(on, l.second, form, late));
        IK_TRY(subtract(on, (ik_dense_product){l.between, late, early, .transpose_a = true}));
        return solve_form_of(on, l.first, form, early);
    }
    IK_TRY(solve_form_of(on, l.first, form, early));
    IK_TRY(subtract(on, right ? (ik_dense_product){early, l.between, late, .transpose_b = true}
                              : (ik_dense_product){l.between, early, .c = late}));
    return solve_form_of(on, l.second, form, late);
}

static ik_status solve(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b) {
    return solve_form_of((runner){.engine = engine}, factor, transpose ? LEFT_TRANSPOSED : LEFT, b);
}

static void invert_strip(const ik_blas *blas, const void *job, int64_t task) {
    const strip_solve *whole = job;
    int64_t n = whole->factor.rows, first = task * LEAF, top = first - first % whole->width;
    ik_dense factor = ik_dense_part(whole->factor, top, top, n - top, n - top);
    ik_dense strip = ik_dense_part(whole->b, top, first, n - top, ik_min(LEAF, n - first));
    for (int64_t j = 0; j < strip.columns; j++)
        for (int64_t i = 0; i < strip.rows; i++)
            strip.data[j * strip.stride + i] = top + i == first + j;
    solve_form_of((runner){.blas = blas}, factor, LEFT, strip);
    solve_form_of((runner){.blas = blas}, factor, LEFT_TRANSPOSED, strip);
}

ik_status ik_dense_invert_panels(const ik_queue *host, ik_dense factor, int64_t width,
                                 ik_dense inverse) {
    strip_solve job = {factor, inverse, .width = width};
    return run_tasks(host, ik_ceil_div(factor.rows, LEAF),
                     (blas_tasks){.run = invert_strip, .job = &job});
}

/* ---- The Cholesky factor ---- */

static ik_status factor(ik_dense_engine *engine, ik_dense a, bool *positive) {
    if (a.rows <= 2 * LEAF) {
        const ik_blas *blas = NULL;
        int n = (int)a.rows, lda = (int)a.stride, info = 0;
        IK_TRY(ik_blas_load(&blas));
        if (!ik_blas_enter())
            return no_room();
        blas->dpotrf("L", &n, a.data, &lda, &info, 1);
        ik_blas_leave();
        *positive = info == 0;
        return IK_OK;
    }
    halves l = split_triangle(a);
    IK_TRY(factor(engine, l.first, positive));
    if (!*positive)
        return IK_OK;
    IK_TRY(solve_form_of((runner){.engine = engine}, l.first, RIGHT_TRANSPOSED, l.between));
    IK_TRY(subtract(
        (runner){.engine = engine},
        (ik_dense_product){l.between, l.between, l.second, .transpose_b = true, .lower = true}));
    return factor(engine, l.second, positive);
}

/* ---- Element by element ---- */

typedef struct map_job {
    ik_dense_map map;
    ik_dense to, from;
    int64_t columns_per_task;
} map_job;

static void map_column(const map_job *job, double *to, const double *from) {
    int64_t rows = job->to.rows;
    switch (job->map) {
    case IK_DENSE_CLEAR:
        for (int64_t i = 0; i < rows; i++)
            to[i] = 0;
        break;
    case IK_DENSE_COPY:
        for (int64_t i = 0; i < rows; i++)
            to[i] = from[i];
        break;
    case IK_DENSE_ADD:
        for (int64_t i = 0; i < rows; i++)
            to[i] += from[i];
        break;
    case IK_DENSE_SCALE_COLUMNS:
        for (int64_t i = 0; i < rows; i++)
            to[i] *= *from;
        break;
    case IK_DENSE_COLUMN_SQUARES: {
        double sum = 0;
        for (int64_t i = 0; i < job->from.rows; i++)
            sum += from[i] * from[i];
        *to = sum;
    }
    }
}

static void map_strip(void *context, int64_t task, int thread) {
    (void)thread;
    const map_job *job = context;
    int64_t first = task * job->columns_per_task;
    for (int64_t j = first; j < ik_min(first + job->columns_per_task, job->to.columns); j++)
        map_column(job, job->to.data + j * job->to.stride, job->from.data + j * job->from.stride);
}

static ik_status map(const ik_queue *queue, ik_dense_map kind, ik_dense to, ik_dense from) {
    map_job job = {kind, to, from, ik_ceil_div(MAP_STRIP, ik_max(to.rows, from.rows))};
    return ik_parallel_for(queue->threads, queue->cancel,
                           ik_ceil_div(to.columns, job.columns_per_task), map_strip, &job);
}

static ik_status load(void) {
    const ik_blas *blas = NULL;
    return ik_blas_load(&blas);
}

const ik_dense_backend ik_dense_cpu = {multiply, solve, factor, map, .load = load};
