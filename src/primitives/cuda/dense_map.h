#ifndef IK_PRIMITIVES_CUDA_DENSE_MAP_H
#define IK_PRIMITIVES_CUDA_DENSE_MAP_H

#include "primitives/dense.h"

IK_BEGIN_C
ik_status ik_dense_map_cuda(const ik_queue *queue, ik_dense_map map, ik_dense to, ik_dense from);
IK_END_C

#endif
