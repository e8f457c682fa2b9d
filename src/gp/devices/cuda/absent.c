#include "gp/devices/vector_job.h"

const ik_gp_routine ik_gp_combine_gpu = NULL, ik_gp_dots_gpu = NULL;
