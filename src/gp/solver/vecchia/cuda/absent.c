#include "gp/solver/vecchia/sparse_job.h"
#include "gp/solver/vecchia/tree.h"

const ik_gp_routine ik_gp_find_nearest_gpu = NULL, ik_gp_sparse_gpu = NULL;
