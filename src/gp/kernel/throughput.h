/* How fast a device passes over pairs of points, and how much work a job is. Both come from
 * properties and sizes, never from timing, so that a rerun repeats. */
#ifndef IK_GP_KERNEL_THROUGHPUT_H
#define IK_GP_KERNEL_THROUGHPUT_H

#include "gp/kernel/backend.h"

IK_BEGIN_C

typedef enum ik_gp_step { IK_GP_PRODUCT, IK_GP_FILL, IK_GP_DERIVATIVE, IK_GP_CONDITION } ik_gp_step;

/* What limits a piece of work. Devices take shares of its rows in proportion to that. */
typedef enum ik_gp_load_kind {
    IK_GP_FLOAT32_PASS, /* on tensor cores, where a GPU has them */
    IK_GP_FLOAT64_PASS,
    IK_GP_STORED_ROWS,
    IK_GP_FLOAT32_LANE_PASS, /* one column, or too many inputs for tensor cores */
    IK_GP_LOAD_KINDS
} ik_gp_load_kind;

ik_gp_load_kind ik_gp_load_of(const ik_gp_job *job);

/* In CPU threads' worth. */
double ik_gp_speed(const ik_queue *queue, ik_gp_load_kind load);

/* On devices of this total speed. */
double ik_gp_rows_per_second(ik_gp_step step, const ik_gp_job *job, double speed);

/* The rows of x1 that GPUs of this total speed finish in about half a second. A GPU cannot be
 * stopped inside a launch, and one that drives a display is reset after a few seconds. */
int64_t ik_gp_rows_per_launch(ik_gp_step step, const ik_gp_job *job, double speed);

IK_END_C
#endif
