#include "hmm/scan/cpu/vectors.h"

const hmm_loops IK_ISA_NAME(hmm_loops) = {IK_ISA_NAME(hmm_sum_paths), IK_ISA_NAME(hmm_best_path),
                                          IK_ISA_NAME(hmm_smooth)};
