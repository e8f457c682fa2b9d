/* OpenBLAS, held to one thread: our own threads call it on tiles whose shapes depend on the
 * problem alone. So its pool never fights ours, and no result depends on the thread count. */
#ifndef IK_RUNTIME_BLAS_H
#define IK_RUNTIME_BLAS_H

#include "runtime/status.h"

/* The Fortran interface; the trailing size_t arguments are the lengths of the strings. */
typedef struct ik_blas {
    void (*dgemm)(const char *transa, const char *transb, const int *m, const int *n, const int *k,
                  const double *alpha, const double *a, const int *lda, const double *b,
                  const int *ldb, const double *beta, double *c, const int *ldc, size_t, size_t);
    void (*dgemv)(const char *trans, const int *m, const int *n, const double *alpha,
                  const double *a, const int *lda, const double *x, const int *incx,
                  const double *beta, double *y, const int *incy, size_t);
    void (*dsyrk)(const char *uplo, const char *trans, const int *n, const int *k,
                  const double *alpha, const double *a, const int *lda, const double *beta,
                  double *c, const int *ldc, size_t, size_t);
    void (*dtrsm)(const char *side, const char *uplo, const char *trans, const char *diag,
                  const int *m, const int *n, const double *alpha, const double *a, const int *lda,
                  double *b, const int *ldb, size_t, size_t, size_t, size_t);
    void (*dpotrf)(const char *uplo, const int *n, double *a, const int *lda, int *info, size_t);
} ik_blas;

/* Loads it if need be: ISOKERN_OPENBLAS, else the bundled copy, else the system's. */
ik_status ik_blas_load(const ik_blas **blas);

/* Every call of a loaded OpenBLAS stands between these, which do not nest. It ends the process if
 * it cannot give a caller a buffer, so entering waits until it surely can. It returns false, not
 * having entered, if there is no room even for a caller alone. */
bool ik_blas_enter(void);
void ik_blas_leave(void);

#endif
