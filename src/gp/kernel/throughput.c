#include "gp/kernel/throughput.h"

#include <math.h>

/* Points of this many inputs fit the shared memory of every card that has tensor cores for TF32. */
enum { MOST_TENSOR_INPUTS = 64, LAUNCH_GRAIN = 256 };

/* A CPU thread makes about one float32 kernel value in a GPU's cycle. For one value in a pass of
 * 16 columns, a multiprocessor needs: */
static const double special_cycles = 2.0 / 16; /* a root and a power */
static const double tensor_products = 72;      /* three for each column, and the distance */
static const double lane_products = 20, float64_lanes_per_thread = 10;

/* Measured on an H100 at 9 inputs and 16 columns, for each unit of speed. */
static const double float32_pairs_per_second = 1.7e9, float64_pairs_per_second = 3.3e8;
static const double launch_seconds = 0.5;

ik_gp_load_kind ik_gp_load_of(const ik_gp_job *job) {
    if (job->dtype != IK_FLOAT32)
        return IK_GP_FLOAT64_PASS;
    bool on_lanes = job->v.columns == 1 || job->x1.columns > MOST_TENSOR_INPUTS;
    return on_lanes ? IK_GP_FLOAT32_LANE_PASS : IK_GP_FLOAT32_PASS;
}

/* TF32 multiply-adds of a multiprocessor in a cycle. The data-centre chips are those with fast
 * float64. */
static double tensor_rate(const ik_gpu_properties *gpu) {
    return gpu->float64_slowdown > 4 ? 128 : gpu->compute_capability < 90 ? 512 : 1024;
}

double ik_gp_speed(const ik_queue *queue, ik_gp_load_kind load) {
    const ik_gpu_properties *gpu = queue->gpu;
    if (!gpu)
        return queue->threads;
    double lanes = gpu->compute_capability >= 86 ? 128 : 64;
    if (load == IK_GP_FLOAT64_PASS)
        return gpu->multiprocessors * lanes / fmax(gpu->float64_slowdown, 1) /
               float64_lanes_per_thread;
    if (load == IK_GP_FLOAT32_LANE_PASS)
        return gpu->multiprocessors * lanes / lane_products;
    double product_cycles = gpu->compute_capability >= 80 ? tensor_products / tensor_rate(gpu)
                                                          : 2 * lane_products / lanes;
    return gpu->multiprocessors / (special_cycles + product_cycles);
}

/* In pairs of the measured product. */
static double work_per_row(ik_gp_step step, const ik_gp_job *job) {
    enum { VALUE = 16, MEASURED = VALUE + 9 + IK_GP_BATCH, EXPRESSION_SLOWDOWN = 8 };
    double dims = (double)job->x1.columns, columns = (double)job->v.columns;
    double pair = VALUE + dims + columns;
    if (job->expression)
        pair = EXPRESSION_SLOWDOWN * (job->expression->factor_count * (VALUE + dims) + columns);
    else if (job->dtype != IK_FLOAT32)
        pair += 3 * dims; /* distances may come from differences, again for each batch */
    else if (dims > MOST_TENSOR_INPUTS)
        pair += 12 * dims;
    if (step == IK_GP_PRODUCT)
        pair = fmax(pair, (pair - columns) * columns / IK_GP_BATCH);
    if (step == IK_GP_DERIVATIVE)
        pair *= job->by_input ? 4 : 2;
    double order = job->neighbour_count, summaries = (double)job->summaries1.columns;
    double factor = order * order * (order / 3 + summaries + pair);
    return (pair * (double)job->x2.rows + (step == IK_GP_CONDITION ? 4 * factor : 0)) / MEASURED;
}

double ik_gp_rows_per_second(ik_gp_step step, const ik_gp_job *job, double speed) {
    double rate = job->dtype == IK_FLOAT32 ? float32_pairs_per_second : float64_pairs_per_second;
    return speed * rate / fmax(work_per_row(step, job), 1);
}

int64_t ik_gp_rows_per_launch(ik_gp_step step, const ik_gp_job *job, double speed) {
    double rows = launch_seconds * ik_gp_rows_per_second(step, job, speed);
    return (int64_t)fmax(floor(rows / LAUNCH_GRAIN), 1) * LAUNCH_GRAIN;
}
