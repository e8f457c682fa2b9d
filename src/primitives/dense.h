/* Dense float64 algebra on one device, over OpenBLAS or over cuBLAS and cuSOLVER. */
#ifndef IK_PRIMITIVES_DENSE_H
#define IK_PRIMITIVES_DENSE_H

#include "runtime/integer.h"
#include "runtime/queue.h"

IK_BEGIN_C

/* Column-major, so a row-major [a, b] array is a b by a matrix. Each size is below 2^31. */
typedef struct ik_dense {
    double *data;
    int64_t rows, columns, stride;
} ik_dense;

IK_INLINE ik_dense ik_dense_packed(const double *data, int64_t rows, int64_t columns) {
    ik_dense matrix = {(double *)data, rows, columns, ik_max(rows, 1)};
    return matrix;
}

IK_INLINE ik_dense ik_dense_part(ik_dense whole, int64_t row, int64_t column, int64_t rows,
                                 int64_t columns) {
    ik_dense part = {whole.data + row + column * whole.stride, rows, columns, whole.stride};
    return part;
}

/* The diagonal, as a matrix of one row. */
IK_INLINE ik_dense ik_dense_diagonal(ik_dense square) {
    ik_dense row = {square.data, 1, square.columns, square.stride + 1};
    return row;
}

/* c = alpha op(a) op(b) + beta c. With `lower`, op(b) is op(a) transposed, and only the lower
 * triangle of c is computed. */
typedef struct ik_dense_product {
    ik_dense a, b, c;
    bool transpose_a, transpose_b, lower;
    double alpha, beta;
} ik_dense_product;

typedef enum ik_dense_map {
    IK_DENSE_CLEAR,         /* to = 0 */
    IK_DENSE_COPY,          /* to = from */
    IK_DENSE_ADD,           /* to += from */
    IK_DENSE_SCALE_COLUMNS, /* column j of to *= from(0, j) */
    IK_DENSE_COLUMN_SQUARES /* to(0, j) = the sum of squares of column j of from */
} ik_dense_map;

/* The vendor's handles for one queue. All zeros at first; they are made on first use. */
typedef struct ik_dense_engine {
    const ik_queue *queue;
    void *blas, *solver;
} ik_dense_engine;

/* A back end. Its functions expect the queue's device to be current. */
typedef struct ik_dense_backend {
    ik_status (*multiply)(ik_dense_engine *engine, const ik_dense_product *product);
    ik_status (*solve)(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b);
    ik_status (*factor)(ik_dense_engine *engine, ik_dense a, bool *positive);
    ik_status (*map)(const ik_queue *queue, ik_dense_map map, ik_dense to, ik_dense from);
    void (*close)(ik_dense_engine *engine);
    ik_status (*load)(void);
} ik_dense_backend;

extern const ik_dense_backend ik_dense_cpu, ik_dense_gpu;
ik_status ik_dense_map_cuda(const ik_queue *queue, ik_dense_map map, ik_dense to, ik_dense from);

/* Loads the libraries that the device needs, or says how to get them. */
ik_status ik_dense_load(ik_device device);

ik_status ik_dense_multiply(ik_dense_engine *engine, const ik_dense_product *product);

/* b = L^-1 b, or L^-T b, for the lower triangle L of `factor`. */
ik_status ik_dense_solve(ik_dense_engine *engine, ik_dense factor, bool transpose, ik_dense b);

/* b = (L L^T)^-1 b. */
ik_status ik_dense_solve_both(ik_dense_engine *engine, ik_dense factor, ik_dense b);

/* On the CPU: (L L^T)^-1 in panels of `width` columns, each from its diagonal block down. The
 * width is a multiple of 32, or all columns. A thread takes a strip through both solves. */
ik_status ik_dense_invert_panels(const ik_queue *host, ik_dense factor, int64_t width,
                                 ik_dense inverse);

/* Replaces the lower triangle by its Cholesky factor, if *positive. Waits for the device. */
ik_status ik_dense_factor(ik_dense_engine *engine, ik_dense a, bool *positive);

ik_status ik_dense_apply(ik_dense_engine *engine, ik_dense_map map, ik_dense to, ik_dense from);

void ik_dense_close(ik_dense_engine *engine);

IK_END_C
#endif
