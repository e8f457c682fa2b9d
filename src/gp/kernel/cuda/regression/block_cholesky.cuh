/* A small Cholesky factor, by one block. Its size is a multiple of PANEL. Within a band of columns
 * a thread takes a row and a panel at a time, so most loads are the same for a whole warp. Tensor
 * cores subtract the earlier bands. Every sum ascends. */
#ifndef IK_GP_KERNEL_CUDA_REGRESSION_BLOCK_CHOLESKY_CUH
#define IK_GP_KERNEL_CUDA_REGRESSION_BLOCK_CHOLESKY_CUH

#include "gp/kernel/cuda/tile.cuh"

namespace {

constexpr int PANEL = 8, BAND = WARP;
using Panel = Run<double, PANEL>;

#define FOR_PANEL(q) _Pragma("unroll") for (int q = 0; q < PANEL; q++)
#define FOR_THREADS(i, first, end) for (int i = (first) + threadIdx.x; i < (end); i += blockDim.x)

/* Numbers `pitch` apart. */
struct Strided {
    double *data;
    int pitch;

    __device__ double &operator[](int k) const { return data[k * pitch]; }
    __device__ Strided operator+(int offset) const { return {data + offset, pitch}; }

    __device__ __forceinline__ Panel load() const {
        Panel a;
        FOR_PANEL (q)
            a.at[q] = (*this)[q];
        return a;
    }

    __device__ __forceinline__ void store(const Panel &a) const {
        FOR_PANEL (q)
            (*this)[q] = a.at[q];
    }
};

/* a[q] -= the sum over k < PANEL of own[k] times the q-th number from others[k]. */
__device__ __forceinline__ void subtract_products(Panel &a, Strided own, Strided others) {
    FOR_PANEL (k) {
        double left = -own[k];
        Panel right = load_run<PANEL>(&others[k]);
        FOR_PANEL (q)
            a.at[q] = fma(left, right.at[q], a.at[q]);
    }
}

/* The lower triangle is stored as panels of columns, each from its diagonal block down. */
struct BlockFactor {
    int size;
    double *matrix;
    double *least;   /* the pivot that each row must exceed to be kept */
    double *inverse; /* of the diagonal, or 0 where a row is left out; then the last pivot */

    /* Two more rows spread a panel's columns over the banks. */
    __host__ __device__ static int numbers_before(int size, int first) {
        return first * (size + 2) - first * (first - PANEL) / 2;
    }

    /* The entries of a row in the panel that starts at column `first`. */
    __device__ Strided row(int i, int first) const {
        return {matrix + numbers_before(size, first) + i - first, size - first + 2};
    }

    __device__ double &at(int i, int j) const { return row(i, j & -PANEL)[j % PANEL]; }
    __device__ double last_pivot() const { return inverse[size]; }

    /* Each thread factors the diagonal block for itself, which saves a barrier a column. */
    __device__ __forceinline__ void finish_panel(int first) const {
        Panel columns[PANEL], scales;
        double pivot = 0;
        if (threadIdx.x == 0 || first + PANEL + threadIdx.x < size) {
            FOR_PANEL (j)
                columns[j] = load_run<PANEL>(&row(first, first)[j]);
            FOR_PANEL (j) {
                pivot = columns[j].at[j];
                scales.at[j] = pivot > least[first + j] ? rsqrt(pivot) : 0;
                FOR_PANEL (i)
                    if (i > j)
                        columns[j].at[i] *= scales.at[j];
                FOR_PANEL (later)
                    FOR_PANEL (i)
                        if (later > j && i >= later)
                            columns[later].at[i] =
                                fma(-columns[j].at[i], columns[j].at[later], columns[later].at[i]);
            }
        }
        FOR_THREADS (i, first + PANEL, size) {
            Panel a = row(i, first).load();
            FOR_PANEL (j) {
                a.at[j] *= scales.at[j];
                FOR_PANEL (q)
                    if (q > j)
                        a.at[q] = fma(-a.at[j], columns[j].at[q], a.at[q]);
            }
            row(i, first).store(a);
        }
        __syncthreads();
        if (threadIdx.x)
            return;
        FOR_PANEL (j) {
            inverse[first + j] = scales.at[j];
            FOR_PANEL (i)
                if (i > j)
                    row(first + i, first)[j] = columns[j].at[i];
        }
        inverse[size] = pivot;
    }

    /* Subtracts S S^T from the panel at `first`, for the columns of S from `begin` to `end`.
     * source(k) is row 0 of the panel of S at k. */
    template <class Source>
    __device__ __forceinline__ void update_panel(int first, int begin, int end,
                                                 Source source) const {
        FOR_THREADS (i, first, begin < end ? size : 0) {
            Panel a = row(i, first).load();
            for (int k = begin; k < end; k += PANEL)
                subtract_products(a, source(k) + i, source(k) + first);
            row(i, first).store(a);
        }
    }

    /* The same for a band, and the first `depth` columns of S. */
    template <class Source>
    __device__ __forceinline__ void update_band(int first, int depth, Source source) const {
#if __CUDA_ARCH__ >= 800
        int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
        for (int top = first + threadIdx.x / WARP * WARP; depth && top < size; top += blockDim.x) {
            double sums[2][4][4] = {};
            auto for_entries = [&](auto visit) {
#pragma unroll
                for (int e = 0; e < 32; e++) {
                    int i = top + e / 16 * 16 + e / 2 % 2 * 8 + g,
                        panel = first + e / 4 % 4 * PANEL;
                    if (i >= panel && i < size)
                        visit(row(i, panel)[2 * t + e % 2], (&sums[0][0][0])[e]);
                }
            };
            for_entries([](double &entry, double &sum) { sum = entry; });
#pragma unroll 2
            for (int k = 0; k < depth; k += 4) {
                const double *column = &source(k & -PANEL)[k % PANEL + t];
                double left[4], right[4];
#pragma unroll
                for (int q = 0; q < 4; q++) {
                    left[q] = column[min(top + 8 * q, size - 8) + g];
                    right[q] = -column[min(first + 8 * q, size - 8) + g];
                }
#pragma unroll
                for (int e = 0; e < 8; e++)
                    mma(sums[e / 4][e % 4], left[e / 4 * 2], left[e / 4 * 2 + 1], right[e % 4]);
            }
            for_entries([](double &entry, double &sum) { entry = sum; });
        }
#else
        for (int panel = first; panel < min(first + BAND, size); panel += PANEL)
            update_panel(panel, 0, depth, source);
#endif
    }

    __device__ __forceinline__ void factor() const {
        auto earlier = [&](int k) { return row(0, k); };
        for (int first = 0; first < size; first += PANEL) {
            if (first % BAND)
                update_panel(first, first & -BAND, first, earlier);
            else
                update_band(first, first, earlier);
            __syncthreads();
            finish_panel(first);
        }
        __syncthreads();
    }

    /* v = L^-1 v, by one thread. */
    __device__ __forceinline__ void substitute_forward(Strided v) const {
        for (int first = 0; first < size; first += PANEL) {
            Strided part = v + first * v.pitch;
            Panel a = part.load();
            for (int earlier = 0; earlier < first; earlier += PANEL)
                subtract_products(a, v + earlier * v.pitch, row(first, earlier));
            FOR_PANEL (j) {
                Panel column = load_run<PANEL>(&row(first, first)[j]);
                a.at[j] *= inverse[first + j];
                FOR_PANEL (q)
                    if (q > j)
                        a.at[q] = fma(-a.at[j], column.at[q], a.at[q]);
            }
            part.store(a);
        }
    }

    /* out = L^-T v without the last row, where `out` gets 0. It overwrites v. */
    __device__ __forceinline__ void substitute_back(double *v, double *out) const {
        for (int first = size - PANEL; first >= 0; first -= PANEL) {
            __syncthreads();
            if (threadIdx.x && threadIdx.x >= first)
                continue;
            Panel x = load_run<PANEL>(v + first);
            FOR_PANEL (back) {
                int j = PANEL - 1 - back;
                Panel column = load_run<PANEL>(&row(first, first)[j]);
                FOR_PANEL (q)
                    if (q > j)
                        x.at[j] = fma(-column.at[q], x.at[q], x.at[j]);
                x.at[j] = first + j < size - 1 ? x.at[j] * inverse[first + j] : 0;
            }
            FOR_THREADS (i, 0, first) {
                Panel column = load_run<PANEL>(&at(first, i));
                FOR_PANEL (q)
                    v[i] = fma(-column.at[q], x.at[q], v[i]);
            }
            if (threadIdx.x == 0)
                *(Panel *)(out + first) = x;
        }
        __syncthreads();
    }
};

} // namespace

#endif
