#include "gp/solver/vecchia/sparse.h"

#include "runtime/threads.h"

#include <string.h>

ik_status ik_gp_run_sparse(const ik_queue *queue, const void *job, size_t *used) {
    static ik_gp_cpu_sparse *const run[] = IK_PER_ISA(ik_gp_sparse_cpu);
    return queue->gpu ? ik_gp_sparse_gpu(queue, job, used)
           : used     ? IK_OK
                      : run[queue->isa](queue, job);
}

ik_status ik_gp_sparse_apply(ik_gp_sparse_step step, const ik_gp_sparse *matrix, const double *own,
                             const double *from, int64_t columns, double *to) {
    ik_gp_worker *worker = matrix->worker;
    ik_gp_sparse_job job = {step, *matrix, own, from, columns, to};
    int64_t count = matrix->count, links = count * matrix->width;
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.matrix.neighbours, links));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.matrix.weights, links));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.matrix.own, count));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.matrix.scales, count));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.own, count * columns));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_IN, job.from, matrix->rows * columns));
    IK_TRY(IK_GP_MIRROR(worker, IK_GP_OUT, job.to,
                        step == IK_GP_SPARSE_PAIRS ? links : count * columns));
    IK_TRY(ik_gp_launch(worker, ik_gp_run_sparse, &job));
    return ik_gp_collect(worker);
}

/* ---- The transpose, by a counting sort in which each thread takes a part of the links ---- */

enum { PARTS = 8 };

typedef struct sorting {
    const int32_t *neighbours;
    int64_t rows, count;
    uint32_t *next;  /* [PARTS, rows]: at first the counts */
    uint32_t *links; /* NULL while counting */
} sorting;

static void sort_part(void *context, int64_t part, int thread) {
    (void)thread;
    const sorting work = *(const sorting *)context;
    uint32_t *next = work.next + part * work.rows;
    if (!work.links)
        memset(next, 0, (size_t)work.rows * sizeof *next);
    for (int64_t link = part * work.count / PARTS; link < (part + 1) * work.count / PARTS; link++) {
        if (work.neighbours[link] < 0)
            continue;
        uint32_t place = next[work.neighbours[link]]++;
        if (work.links)
            work.links[place] = (uint32_t)link;
    }
}

static ik_status transpose(ik_pool *scratch, ik_pool *pool, sorting work, ik_gp_sparse *matrix) {
    const ik_queue *queue = &matrix->worker->queue;
    uint32_t *starts, total = 0;
    IK_TRY(IK_NEW(scratch, starts, work.rows + 1));
    IK_TRY(IK_NEW(scratch, work.next, PARTS * work.rows));
    IK_TRY(ik_parallel_for(queue->threads, queue->cancel, PARTS, sort_part, &work));
    for (int64_t i = 0; i < work.rows; i++) {
        starts[i] = total;
        for (int64_t at = i; at < PARTS * work.rows; at += work.rows) {
            total += work.next[at];
            work.next[at] = total - work.next[at];
        }
    }
    starts[work.rows] = total;
    IK_TRY(IK_NEW(scratch, work.links, total));
    IK_TRY(ik_parallel_for(queue->threads, queue->cancel, PARTS, sort_part, &work));
    matrix->starts = starts;
    matrix->links = work.links;
    IK_TRY(IK_GP_UPLOAD(pool, matrix->worker, matrix->starts, work.rows + 1));
    return IK_GP_UPLOAD(pool, matrix->worker, matrix->links, total);
}

ik_status ik_gp_transpose_links(ik_pool *pool, const int32_t *neighbours, ik_gp_sparse *matrix) {
    ik_pool scratch = {0};
    sorting work = {neighbours, matrix->rows, .count = matrix->rows * matrix->width};
    return ik_pool_release(&scratch, transpose(&scratch, pool, work, matrix));
}
