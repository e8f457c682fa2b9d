/* Conditioning each point on its nearest rows: a scan with a heap per lane, then a small
 * Cholesky factor with the point itself as its last row. */
#include "gp/kernel/cpu/solver_pass.h"
#include "primitives/dense.h"

typedef struct candidate {
    double distance;
    int64_t row;
} candidate;

typedef struct local_memory {
    candidate *heaps; /* one per lane, the farthest on top */
    lane_rows *lanes;
    double *points, *matrix, *summaries;
    size_t bytes;
} local_memory;

static local_memory lay_out(const ik_gp_job *job, char *base) {
    ik_arena arena = ik_arena_at(base);
    int64_t order = job->neighbour_count + 1, dims = job->x1.columns;
    local_memory memory;
    memory.heaps = IK_TAKE(&arena, candidate, TILE_ROWS * order);
    memory.lanes = IK_TAKE(&arena, lane_rows, dims);
    memory.points = IK_TAKE(&arena, double, order *dims);
    memory.matrix = IK_TAKE(&arena, double, order *order);
    memory.summaries = IK_TAKE(&arena, double, order * job->summaries1.columns);
    memory.bytes = arena.peak;
    if (!memory.points || !memory.matrix) /* only an empty array is NULL */
        __builtin_unreachable();
    return memory;
}

static bool farther(candidate a, candidate b) {
    return a.distance > b.distance || (a.distance == b.distance && a.row > b.row);
}

static void replace_top(candidate *heap, int size, candidate item) {
    int at = 0;
    for (int child = 1; child < size; child = 2 * at + 1) {
        child += child + 1 < size && farther(heap[child + 1], heap[child]);
        if (!farther(heap[child], item))
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = item;
}

static void measure_distances(const row_tile *rows, int64_t first, int count, lane_rows *tile) {
    const ik_gp_job *job = rows->job;
    if (!job->expression) {
        distances_to(rows->rows, rows->scales, job->x2, first, count, tile);
        return;
    }
    IK_ISA_NAME(ik_gp_expression_tile)(rows, job->x2, first, count, tile);
    for (int j = 0; j < count; j++) { /* less the row's own prior, which orders nothing */
        double prior = ik_gp_job_prior(job, element(job->x2, first + j, 0));
        for (int r = 0; r < ROW_VECTORS; r++)
            tile[j].part[r] = prior - 2 * tile[j].part[r];
    }
}

static void find_nearest(const row_tile *rows, candidate *heaps) {
    const ik_gp_job *job = rows->job;
    int size = job->neighbour_count;
    lane_rows tile[TILE_POINTS], limits;
    for (int i = 0; i < TILE_ROWS * size; i++)
        heaps[i] = (candidate){INFINITY, -1};
    for (int lane = 0; lane < TILE_ROWS; lane++)
        lanes_of(&limits)[lane] = lane < rows->live ? INFINITY : -INFINITY;
    int64_t end = job->x2.rows;
    for (int64_t first = 0; first < end; first += TILE_POINTS) {
        int count = (int)ik_min(TILE_POINTS, end - first);
        measure_distances(rows, first, count, tile);
        for (int j = 0; j < count; j++) {
            unsigned closer = 0;
            for (int r = 0; r < ROW_VECTORS; r++)
                closer |= vless_bits(tile[j].part[r], limits.part[r]) << (r * LANES);
            for (; closer; closer &= closer - 1) {
                int lane = __builtin_ctz(closer);
                candidate *heap = heaps + lane * size;
                replace_top(heap, size, (candidate){lanes_of(&tile[j])[lane], first + j});
                lanes_of(&limits)[lane] = heap->distance;
            }
        }
    }
}

/* Moves the rows that were found to the front, and returns how many there are. */
static int drop_vacancies(candidate *heap, int size) {
    int count = 0;
    for (int i = 0; i < size; i++)
        if (heap[i].row >= 0)
            heap[count++] = heap[i];
    return count;
}

static void fill_local_matrix(const row_tile *rows, int64_t row, const candidate *nearest,
                              int count, const local_memory *memory) {
    const ik_gp_job *job = rows->job;
    int64_t dims = job->x1.columns, order = count + 1;
    for (int i = 0; i < order; i++)
        for (int64_t k = 0; k < dims; k++)
            memory->points[i * dims + k] =
                i < count ? *element(job->x2, nearest[i].row, k) : *element(job->x1, row, k);
    ik_view points = ik_view_row_major(memory->points, order, dims);
    ik_view matrix = {memory->matrix, order, order, 1, order};
    for (int64_t first = 0; first < order; first += TILE_ROWS) {
        int live = (int)ik_min(TILE_ROWS, order - first);
        load_lanes(points, first, memory->lanes);
        fill_rows(&(row_tile){job, rows->scales, first, live, memory->lanes, NULL}, points,
                  first + live, matrix);
    }
    for (int i = 0; i < count; i++)
        *element(matrix, i, i) +=
            job->noise[nearest[i].row] + IK_GP_LOCAL_JITTER * *element(matrix, i, i);
    /* Only this row's off-diagonal is wanted; a larger pivot cannot fail by rounding. */
    *element(matrix, count, count) *= 2;
}

/* Takes from the matrix what the summaries explain, and from *variance what they do of the point.
 */
static ik_status subtract_summaries(const ik_gp_job *job, int64_t row, const candidate *nearest,
                                    int count, const local_memory *memory, ik_dense_engine *engine,
                                    double *variance) {
    int64_t width = job->summaries1.columns;
    const double *own = element(job->summaries1, row, 0);
    for (int i = 0; i <= count; i++)
        memcpy(memory->summaries + i * width,
               i < count ? element(job->summaries2, nearest[i].row, 0) : own,
               (size_t)width * sizeof *own);
    for (int64_t j = 0; j < width; j++)
        *variance -= own[j] * own[j];
    ik_dense gathered = ik_dense_packed(memory->summaries, width, count + 1);
    return ik_dense_multiply(
        engine, &(ik_dense_product){gathered, gathered,
                                    ik_dense_packed(memory->matrix, count + 1, count + 1),
                                    .transpose_a = true, .lower = true, .alpha = -1, .beta = 1});
}

static void condition_row(const row_tile *rows, int64_t row, candidate *nearest,
                          const local_memory *memory) {
    const ik_gp_job *job = rows->job;
    int count = drop_vacancies(nearest, job->neighbour_count), order = count + 1;
    fill_local_matrix(rows, row, nearest, count, memory);

    bool positive = false;
    ik_dense_engine serial = {.queue = &(ik_queue){.threads = 1}};
    double variance = ik_gp_job_prior(job, element(job->x1, row, 0));
    ik_status status =
        memory->summaries ? subtract_summaries(job, row, nearest, count, memory, &serial, &variance)
                          : IK_OK;
    if (status == IK_OK)
        status = ik_dense_factor(&serial, ik_dense_packed(memory->matrix, order, order), &positive);
    if (status != IK_OK || !positive)
        count = 0; /* the variance so far is still an upper bound */
    const double *last_row = memory->matrix + count;
    for (int i = 0; i < count; i++)
        variance -= last_row[i * order] * last_row[i * order];
    *element(job->out, row, 0) = fmax(variance, 0);
}

static void condition_tile(const row_tile *rows) {
    local_memory memory = lay_out(rows->job, rows->scratch);
    if (!memory.heaps)
        return;
    find_nearest(rows, memory.heaps);
    for (int lane = 0; lane < rows->live; lane++)
        condition_row(rows, rows->first + lane, memory.heaps + lane * rows->job->neighbour_count,
                      &memory);
}

ik_status IK_ISA_NAME(ik_gp_condition)(const ik_queue *queue, const ik_gp_job *job, size_t *used) {
    IK_TRY(ik_dense_load(IK_HOST));
    solver_pass pass = {job, condition_tile, queue->threads,
                        .scratch_bytes = lay_out(job, NULL).bytes};
    return run_solver_pass(queue, pass, used);
}
