#include "primitives/dense.h"

const ik_dense_backend ik_dense_gpu = {0};
