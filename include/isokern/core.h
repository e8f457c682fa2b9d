/* Status, devices, tensors and settings that every operator shares.
 *
 * The library never prints, aborts or exits. Every function is safe from any thread.
 * Zero a struct that starts with `size`, then set that to its sizeof. A call refuses any other, so
 * a program that was compiled against another release gets an error, not a misread struct.
 */
#ifndef ISOKERN_CORE_H
#define ISOKERN_CORE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define IK_BEGIN_C extern "C" {
#define IK_END_C }
#else
#define IK_BEGIN_C
#define IK_END_C
#endif

IK_BEGIN_C

#define IK_API __attribute__((visibility("default")))

typedef enum ik_status {
    IK_OK = 0,
    IK_ERR_ARGUMENT = 1,    /* a missing pointer, unknown name or option out of range */
    IK_ERR_SHAPE = 2,       /* shapes that do not fit together */
    IK_ERR_DTYPE = 3,       /* an element type the operator does not take */
    IK_ERR_VALUE = 4,       /* bad data, such as NaN */
    IK_ERR_FILE = 5,        /* an input file that is missing or damaged */
    IK_ERR_DEVICE = 6,      /* an absent, mismatched or failing device */
    IK_ERR_MEMORY = 7,      /* the job does not fit */
    IK_ERR_SYSTEM = 8,      /* a failed write, or a library that cannot be loaded */
    IK_ERR_NUMERIC = 9,     /* the mathematics broke down */
    IK_ERR_INTERRUPTED = 10 /* the caller's cancel flag was set */
} ik_status;

/* One line on the calling thread's latest failure. Valid until that thread's next call. */
IK_API const char *ik_last_error(void);

/* ---- Devices ---- */

typedef enum ik_device_type { IK_DEVICE_CPU = 0, IK_DEVICE_CUDA = 1 } ik_device_type;

/* All zeros is the CPU. */
typedef struct ik_device {
    int32_t type; /* an ik_device_type */
    int32_t index;
} ik_device;

typedef struct ik_device_info {
    size_t size;
    char name[128];
    int64_t memory_bytes;
    int32_t processors;         /* CPU threads in use, or GPU multiprocessors */
    int32_t compute_capability; /* 90 for 9.0; 0 for the CPU */
} ik_device_info;

typedef struct ik_device_label {
    char text[24];
} ik_device_label;

/* The number of usable GPUs. Creates no CUDA context. */
IK_API int ik_gpu_count(void);

/* Why a GPU in this machine cannot be used, with the cure; NULL if there is no such GPU. */
IK_API const char *ik_gpu_problem(void);

/* Reads "cpu", "cuda" or "cuda:N". IK_ERR_DEVICE if the name is bad or the device absent. */
IK_API ik_status ik_device_parse(const char *name, ik_device *device);

/* "cpu" or "cuda:N". */
IK_API ik_device_label ik_device_name(ik_device device);

IK_API ik_status ik_device_describe(ik_device device, ik_device_info *info);

/* ---- Tensors ---- */

typedef enum ik_dtype {
    IK_FLOAT32 = 0,
    IK_FLOAT64 = 1,
    IK_FLOAT16 = 2,
    IK_BFLOAT16 = 3,
    IK_INT8 = 4,
    IK_UINT8 = 5,
    IK_INT16 = 6,
    IK_INT32 = 7,
    IK_UINT32 = 8,
    IK_INT64 = 9,
    IK_UINT64 = 10
} ik_dtype;

enum { IK_MAX_DIMS = 8 };

/* A view of memory that the caller owns. Strides count elements and may be zero or negative;
 * the elements of an output must not overlap each other or an input. */
typedef struct ik_tensor {
    void *data;
    ik_device device;
    int32_t dtype; /* an ik_dtype */
    int32_t ndim;
    int64_t shape[IK_MAX_DIMS];
    int64_t strides[IK_MAX_DIMS];
} ik_tensor;

/* Tells GCC that a view of memory yet to be filled is no mistake. */
#if __GNUC__ >= 11 && !defined(__clang__)
#define IK_DATA_NOT_READ __attribute__((access(none, 1)))
#else
#define IK_DATA_NOT_READ
#endif

/* Dense views: a vector, and a row-major matrix. */
IK_API IK_DATA_NOT_READ ik_tensor ik_vector(const void *data, ik_device device, ik_dtype dtype,
                                            int64_t length);
IK_API IK_DATA_NOT_READ ik_tensor ik_matrix(const void *data, ik_device device, ik_dtype dtype,
                                            int64_t rows, int64_t columns);

/* ---- Running an operator ---- */

#define IK_NO_BAD_INDEX INT64_MAX

/* Where a call runs. A NULL ik_exec means the default stream, no workspace and no status word. */
typedef struct ik_exec {
    size_t size;
    void *stream;    /* a cudaStream_t of the tensors' device; unused on the CPU */
    void *workspace; /* scratch on the tensors' device, at any alignment */
    size_t workspace_bytes;
    /* Optional, on the tensors' device. A batch operator sets it to the lowest index that holds a
     * bad value, or to IK_NO_BAD_INDEX. Read it after the stream has finished. */
    int64_t *bad_index;
} ik_exec;

/* ---- Settings and build ---- */

/* CPU threads for the whole process; 0 restores the default, which is ISOKERN_NUM_THREADS or else
 * OpenMP's. A forked child always runs on one thread. */
IK_API ik_status ik_set_num_threads(int count);
IK_API int ik_get_num_threads(void);

/* Caps the instruction set at "portable", "avx2" or "avx512"; NULL restores the default, which
 * is ISOKERN_ISA or else the best that the CPU has. */
IK_API ik_status ik_set_max_isa(const char *name);
IK_API const char *ik_get_isa(void);

IK_API const char *ik_version(void);

/* The CUDA version and architectures compiled in, or NULL for a build without CUDA. */
IK_API const char *ik_cuda_build(void);

/* The OpenBLAS in use, which this call loads, or NULL if none can be found. */
IK_API const char *ik_blas_build(void);

IK_END_C
#endif
