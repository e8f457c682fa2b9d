/* Blocked substitution on a tile of rows in shared memory, against a packed factor.
 *
 * A thread holds one panel of ROWS rows in registers, so each entry of the factor that it loads
 * feeds ROWS FMAs. Long rows leave room for few threads that way, so groups of threads (by
 * threadIdx.y) take neighbouring panels, and solve their diagonal blocks in turn. The order is
 * mvn_solve's.
 */
#ifndef IK_MVN_CUDA_PANELS_CUH
#define IK_MVN_CUDA_PANELS_CUH

#include "mvn/cuda/common.cuh"

/* A thread's rows. More would share each load of the factor, but leave room for too few warps. */
constexpr int ROWS = 2;

/* Where they lie in a tile. */
template <typename T> struct own_rows {
    T *first;
    int gap;

    __device__ __forceinline__ T *at(int r, int j) const { return first + r * gap + j; }
};

/* W entries of each of ROWS rows. */
template <typename T, int W> struct held_panel {
    static constexpr int SIZE = packet<T>::SIZE;
    T z[ROWS][W];

    __device__ __forceinline__ void load(own_rows<T> rows, int j) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            load_entries(z[r], rows.at(r, j), 1, W, BY_PACKET);
    }

    __device__ __forceinline__ void store(own_rows<T> rows, int j) const {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            store_entries(rows.at(r, j), 1, W, BY_PACKET, z[r], (T)1);
    }

    __device__ __forceinline__ void start(own_rows<T> values, own_rows<T> means, int j) {
        T mean[W];
        load(values, j);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (r == 0 || means.gap)
                load_entries(mean, means.at(r, j), 1, W, BY_PACKET);
#pragma unroll
            for (int c = 0; c < W; c++)
                z[r][c] -= mean[c];
        }
    }

    /* Subtracts the terms of the solved entries from `first` up to `end`. */
    __device__ __forceinline__ void eliminate(own_rows<T> rows, const T *panel, int first,
                                              int end) {
#pragma unroll 2
        for (int j = first; j < end; j += SIZE) {
            held_panel<T, SIZE> solved;
            solved.load(rows, j);
#pragma unroll
            for (int e = 0; e < SIZE; e++) {
                T column[W];
                load_entries(column, panel + (j + e) * W, 1, W, BY_PACKET);
#pragma unroll
                for (int at = 0; at < ROWS * W; at++)
                    z[at / W][at % W] = fma(column[at % W], solved.z[at / W][e], z[at / W][at % W]);
            }
        }
    }

    __device__ __forceinline__ void solve(const T *diagonal_block, T (&squares)[ROWS]) {
#pragma unroll
        for (int j = 0; j < W; j++) {
            T column[W];
            load_entries(column, diagonal_block + j * W, 1, W, BY_PACKET);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                z[r][j] *= column[j];
#pragma unroll
                for (int c = j + 1; c < W; c++)
                    z[r][c] = fma(column[c], z[r][j], z[r][c]);
                squares[r] = fma(z[r][j], z[r][j], j == 0 ? 0 : squares[r]);
            }
        }
    }

    /* With the transpose, from the last entry back. */
    __device__ __forceinline__ void solve_back(const T *diagonal_block) {
#pragma unroll
        for (int j = W - 1; j >= 0; j--) {
            T column[W];
            load_entries(column, diagonal_block + j * W, 1, W, BY_PACKET);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
#pragma unroll
                for (int c = W - 1; c > j; c--)
                    z[r][j] = fma(column[c], z[r][c], z[r][j]);
                z[r][j] *= column[j];
            }
        }
    }

    /* Subtracts this panel's terms from this group's share of the entries before `end`. */
    __device__ __forceinline__ void eliminate_back(own_rows<T> rows, const T *panel,
                                                   int end) const {
#pragma unroll 1
        for (int j = threadIdx.y * SIZE; j < end; j += blockDim.y * SIZE) {
            held_panel<T, SIZE> earlier;
            earlier.load(rows, j);
#pragma unroll
            for (int e = 0; e < SIZE; e++) {
                T column[W];
                load_entries(column, panel + (j + e) * W, 1, W, BY_PACKET);
#pragma unroll
                for (int at = ROWS * W - 1; at >= 0; at--)
                    earlier.z[at % ROWS][e] =
                        fma(column[at / ROWS], z[at % ROWS][at / ROWS], earlier.z[at % ROWS][e]);
            }
            earlier.store(rows, j);
        }
    }
};

/* A row is a head of 0, 4, 8 or 12 entries, and then whole panels. */
struct panel_layout {
    int head, panels;

    __device__ __forceinline__ int first_entry(int p) const { return head + p * MVN_RUN; }
    __device__ __forceinline__ int start(int p) const { return mvn_panel_start(MVN_RUN, head, p); }
};

__device__ __forceinline__ void sync_groups() {
    if (blockDim.y > 1)
        __syncthreads();
}

/* The first group calls `use` with a held_panel of the head's width. */
template <typename T, typename Use>
__device__ __forceinline__ void with_head(panel_layout row, Use use) {
    if (row.head == 0)
        return;
    if (threadIdx.y == 0 && row.head == 4)
        use(held_panel<T, 4>());
    else if (threadIdx.y == 0 && row.head == 8)
        use(held_panel<T, 8>());
    else if (threadIdx.y == 0)
        use(held_panel<T, 12>());
    sync_groups();
}

/* z = L^-1 (values - means), where `z` may be either of those. Without `keeps_z` it misses the last
 * panel. Unless `squares` is null, it gets the sum of z's squares. */
template <typename T>
__device__ __forceinline__ void solve_rows(panel_layout row, const T *packed, own_rows<T> values,
                                           own_rows<T> means, own_rows<T> z, bool keeps_z,
                                           const own_rows<T> *squares) {
    auto finish = [&](auto &held, const T *diagonal_block, int j, bool is_last) {
        T run[ROWS];
        held.solve(diagonal_block, run);
        if (keeps_z || !is_last)
            held.store(z, j);
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (squares && (r == 0 || z.gap))
                *squares->at(r, 0) = j == 0 ? run[r] : *squares->at(r, 0) + run[r];
    };
    with_head<T>(row, [&](auto held) {
        held.start(values, means, 0);
        finish(held, packed, 0, row.panels == 0);
    });
#pragma unroll 1
    for (int first = 0; first < row.panels; first += blockDim.y) {
        const int p = first + threadIdx.y, j = row.first_entry(p);
        const T *panel = packed + row.start(p);
        held_panel<T, MVN_RUN> held;
        if (p < row.panels)
            held.start(values, means, j);
#pragma unroll 1
        for (int current = first; current < min(first + (int)blockDim.y, row.panels); current++) {
            if (p >= current && p < row.panels)
                held.eliminate(z, panel, current == first ? 0 : row.first_entry(current - 1),
                               row.first_entry(current));
            if (p == current)
                finish(held, panel + j * MVN_RUN, j, p + 1 == row.panels);
            sync_groups();
        }
    }
}

/* z = L^-T z. */
template <typename T>
__device__ __forceinline__ void solve_rows_back(panel_layout row, const T *packed, own_rows<T> z) {
    auto finish = [&](auto &held, const T *diagonal_block, int j) {
        held.load(z, j);
        held.solve_back(diagonal_block);
        held.store(z, j);
    };
#pragma unroll 1
    for (int p = row.panels - 1; p >= 0; p--) {
        const int j = row.first_entry(p);
        const T *panel = packed + row.start(p);
        held_panel<T, MVN_RUN> held;
        if (threadIdx.y == 0)
            finish(held, panel + j * MVN_RUN, j);
        sync_groups();
        if (threadIdx.y > 0)
            held.load(z, j);
        held.eliminate_back(z, panel, j);
        sync_groups();
    }
    with_head<T>(row, [&](auto held) { finish(held, packed, 0); });
}

#endif
