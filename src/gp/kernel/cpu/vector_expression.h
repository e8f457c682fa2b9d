/* gp/kernel/expression_math.h on the CPU's vectors. */
#ifndef IK_GP_KERNEL_CPU_VECTOR_EXPRESSION_H
#define IK_GP_KERNEL_CPU_VECTOR_EXPRESSION_H

#include "gp/kernel/cpu/tile.h"
#include "primitives/log.h"

typedef vreal lane;
#define IK_LANE_FUNCTION IK_INLINE
#define lane_of vsplat
#define lane_min(limit, x) vmin(vsplat(limit), x)
#define lane_max(limit, x) vmax(vsplat(limit), x)
#define lane_log vlog_of_normal
#define lane_exp2 vexp2
#define lane_shape kernel_at
#include "gp/kernel/expression_math.h"

#endif
