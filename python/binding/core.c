/* core.h: devices and settings. */
#include "binding.h"

FUNCTION(build_info, "") {
    c->thread = PyEval_SaveThread(); /* these load OpenBLAS and the driver */
    const char *blas = ik_blas_build(), *problem = ik_gpu_problem();
    resume(c, IK_OK);
    return Py_BuildValue("{sssssssssiss}", "version", ik_version(), "isa", ik_get_isa(), "cuda",
                         ik_cuda_build(), "blas", blas, "threads", ik_get_num_threads(),
                         "gpu_problem", problem);
}

FUNCTION(gpu_count, "") {
    int count;
    return WITHOUT_GIL(c, (count = ik_gpu_count(), IK_OK)) ? PyLong_FromLong(count) : NULL;
}

FUNCTION(device_name, "D") {
    return to_python('D', &c->at[0]);
}

FUNCTION(set_num_threads, "i") {
    return none_if(succeeded(ik_set_num_threads(c->at[0].i)));
}

FUNCTION(get_num_threads, "") {
    return PyLong_FromLong(ik_get_num_threads());
}

FUNCTION(set_max_isa, "s") {
    return none_if(succeeded(ik_set_max_isa(c->at[0].s)));
}

FUNCTION(current_stream, "f") {
    return PyLong_FromVoidPtr(c->exec.stream);
}
