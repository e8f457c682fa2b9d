/* A small factor in one thread's registers. d is padded to D, by at most 3, with the identity,
 * which adds only zeros to mvn_solve's recurrence. */
#ifndef IK_MVN_CUDA_HELD_FACTOR_CUH
#define IK_MVN_CUDA_HELD_FACTOR_CUH

#include "mvn/cuda/common.cuh"

/* Along what a factor can be read in packets. */
enum factor_access : char { BY_NEITHER, BY_ROWS, BY_COLUMNS };

template <typename T> factor_access factor_access_of(const mvn_view &factor, int d) {
    if (access_of<T>(factor, d, factor.item.row_stride) == BY_PACKET)
        return BY_ROWS;
    return access_of<T>(mvn_transposed(factor), d, factor.item.column_stride) == BY_PACKET
               ? BY_COLUMNS
               : BY_NEITHER;
}

template <typename T, int D> struct held_factor {
    T entry[D][D]; /* the lower triangle, with 1 / L_ii on the diagonal */
    T normaliser;

    __device__ __forceinline__ void load(const mvn_solve &job, factor_access mode, int64_t outer) {
        const T *from = item_at<T>(job.batch, job.factor, outer, 0);
        const int d = job.d;
        /* The compiler drops the loads that only reach the upper triangle. */
        if (mode == BY_ROWS) {
#pragma unroll
            for (int i = 0; i < D; i++)
                load_entries(entry[i], from + i * job.factor.item.row_stride, 1, i < d ? i + 1 : 0,
                             BY_PACKET);
        } else if (mode == BY_COLUMNS) {
#pragma unroll
            for (int j = 0; j < D; j++) {
                T column[D];
                load_entries(column, from + j * job.factor.item.column_stride, 1, j < d ? d : 0,
                             BY_PACKET);
#pragma unroll
                for (int i = j; i < D; i++)
                    entry[i][j] = column[i];
            }
        } else {
#pragma unroll
            for (int i = 0; i < D; i++)
#pragma unroll
                for (int j = 0; j <= i; j++)
                    entry[i][j] = i < d ? from[ik_view_offset(job.factor.item, i, j)] : 0;
        }
        T logs = 0;
#pragma unroll
        for (int i = 0; i < D; i++) {
            const T diagonal = checked_diagonal(entry[i][i]);
            entry[i][i] = 1;
            if (i + 3 < D || i < d) {
                logs += log(diagonal);
                entry[i][i] = 1 / diagonal;
            }
        }
        normaliser = normaliser_of(logs, d);
    }

    /* Turns value - loc into z, and returns the density. */
    __device__ __forceinline__ T solve(T (&z)[D]) const {
        T squares = 0;
#pragma unroll
        for (int j = 0; j < D; j++) {
            z[j] *= entry[j][j];
#pragma unroll
            for (int i = j + 1; i < D; i++)
                z[i] = fma(-entry[i][j], z[j], z[i]);
            squares = fma(z[j], z[j], squares);
        }
        return fma((T)-0.5, squares, normaliser);
    }
};

#endif
