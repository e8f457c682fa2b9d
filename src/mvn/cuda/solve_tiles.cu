/* Blocked forward substitution for rows that share a packed factor, and for mixtures.
 *
 * A block of threads copies a tile of rows into shared memory and turns it into z in place. A
 * thread holds B entries of ROWS rows in registers, so each entry of the factor that it loads feeds
 * ROWS FMAs. Long rows leave room for few threads that way, so teams (threadIdx.y) take
 * neighbouring panels, and solve their diagonal blocks in turn.
 *
 * Floor per item: d (d + 5) / 2 instructions, or its bytes. The order is mvn_solve's, and a
 * mixture takes a running log-sum-exp over the components, ascending.
 */
#include "mvn/cuda/common.cuh"

#include <cuda_pipeline.h>

namespace {

constexpr int MAX_THREADS = 128;

/* ---- Packing: a block takes one panel ---- */

template <typename T> __global__ void pack(const __grid_constant__ mvn_pack job, int panels) {
    const int64_t outer = blockIdx.x / panels;
    const int panel = blockIdx.x % panels, block = job.block, d = job.d;
    const T *factor = item_at<T>(job.batch, job.factor, outer, 0);
    T *packed = item_at<T>(job.batch, job.packed, outer, 0);
    for (int at = threadIdx.x; at < block * block * (panel + 1); at += blockDim.x) {
        int i = panel * block + at % block, j = at / block;
        T entry = i < d && j <= i ? factor[i * job.factor.i + j * job.factor.j] : i == j;
        packed[mvn_panel_start(block, panel) + at] = i == j ? 1 / checked_diagonal(entry) : -entry;
    }
    if (panel == 0 && threadIdx.x < WARP) {
        T logs = sum_logs_by_warp(factor, job.factor.i + job.factor.j, d);
        if (threadIdx.x == 0)
            packed[mvn_panel_start(block, panels)] = normaliser_of(logs, d);
    }
}

/* ---- Solving ---- */

struct tiling {
    int64_t outers;
    int rows, panels;
    int pitch; /* an odd count of pieces, so that a warp's rows fall in different banks */
    access value, loc, solution;
    int64_t *bad_index;
};

/* Visits `columns` places in each of `rows` rows, neighbouring threads at neighbouring places. */
template <typename Visit>
__device__ __forceinline__ void for_places(int rows, int columns, Visit visit) {
    const int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
    const int across = min(columns, threads), down = threads / across;
    const int first_row = thread / across;
    if (first_row >= down)
        return;
#pragma unroll 1
    for (int c = thread - first_row * across; c < columns; c += across)
#pragma unroll 4
        for (int r = first_row; r < rows; r += down)
            visit(r, c);
}

/* Fills the tile with the values, less their means if each row has its own. */
template <typename T, int B>
__device__ __forceinline__ void stage(const mvn_solve &job, const tiling &plan, int64_t outer,
                                      int64_t first_row, int rows, T *tile) {
    constexpr int SIZE = piece<T>::SIZE;
    const T *value = item_at<T>(job.batch, job.value, outer, first_row);
    const int d = job.d, pitch = plan.pitch;
    if (job.loc.row || plan.value == BY_PIECE_REVERSED) {
        const T *loc = item_at<T>(job.batch, job.loc, outer, first_row);
        for_places(rows, (d + SIZE - 1) / SIZE, [&](int r, int c) {
            piece<T> entries, means;
            int j = c * SIZE;
            load_entries(entries.entry, value + r * job.value.row + j * job.value.j, job.value.j,
                         d - j, plan.value);
            load_entries(means.entry, loc + r * job.loc.row + j * job.loc.j, job.loc.j,
                         job.loc.row ? d - j : 0, plan.loc);
#pragma unroll
            for (int e = 0; e < SIZE; e++)
                entries.entry[e] -= means.entry[e];
            *(piece<T> *)(tile + r * pitch + j) = entries;
        });
    } else if (plan.value == BY_PIECE) {
        for_places(rows, d / SIZE, [&](int r, int c) {
            __pipeline_memcpy_async(tile + r * pitch + c * SIZE,
                                    value + r * job.value.row + c * SIZE, sizeof(piece<T>));
        });
    } else {
        for_places(rows, d, [&](int r, int j) {
            __pipeline_memcpy_async(tile + r * pitch + j,
                                    value + r * job.value.row + j * job.value.j, sizeof(T));
        });
    }
    __pipeline_commit();
    if (int padding = plan.panels * B - d)
        for_places(rows, padding, [&](int r, int c) { tile[r * pitch + d + c] = 0; });
    __pipeline_wait_prior(0);
    __syncthreads();
}

/* One panel of ROWS rows, which lie `gap` apart in the tile from `own` on. */
template <typename T, int B, int ROWS> struct held_panel {
    static constexpr int SIZE = piece<T>::SIZE;
    T z[ROWS][B];

    __device__ __forceinline__ void start(const T *own, int gap, const T (&mean)[B]) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            load_entries(z[r], own + r * gap, 1, B, BY_PIECE);
#pragma unroll
            for (int c = 0; c < B; c++)
                z[r][c] -= mean[c];
        }
    }

    /* Takes the terms of the solved entries from `first` up to `end`. */
    __device__ __forceinline__ void eliminate(const T *own, int gap, const T *panel, int first,
                                              int end) {
#pragma unroll 2
        for (int j = first; j < end; j += SIZE) {
            T solved[ROWS][SIZE];
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                load_entries(solved[r], own + r * gap + j, 1, SIZE, BY_PIECE);
#pragma unroll
            for (int e = 0; e < SIZE; e++) {
                T column[B];
                load_entries(column, panel + (j + e) * B, 1, B, BY_PIECE);
#pragma unroll
                for (int at = 0; at < ROWS * B; at++)
                    z[at / B][at % B] = fma(column[at % B], solved[at / B][e], z[at / B][at % B]);
            }
        }
    }

    __device__ __forceinline__ void solve(const T *diagonal_block, T (&squares)[ROWS]) {
#pragma unroll
        for (int j = 0; j < B; j++) {
            T column[B];
            load_entries(column, diagonal_block + j * B, 1, B, BY_PIECE);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                z[r][j] *= column[j];
#pragma unroll
                for (int c = j + 1; c < B; c++)
                    z[r][c] = fma(column[c], z[r][j], z[r][c]);
                squares[r] = fma(z[r][j], z[r][j], j == 0 ? 0 : squares[r]);
            }
        }
    }
};

/* Solves the staged tile against one factor. Leaves each row's sum of squares in `squares`. */
template <typename T, int B, int ROWS>
__device__ __forceinline__ void solve_tile(const mvn_solve &job, const tiling &plan,
                                           const T *packed, const T *loc, T *tile, T *squares) {
    const int panels = B < MVN_RUN ? 1 : plan.panels, teams = B < MVN_RUN ? 1 : blockDim.y;
    const int gap = blockDim.x * plan.pitch;
    T *own = tile + threadIdx.x * plan.pitch;
    for (int first = 0; first < panels; first += teams) {
        const int p = first + threadIdx.y;
        const T *panel = packed + mvn_panel_start(B, p);
        held_panel<T, B, ROWS> held;
        if (p < panels) {
            T mean[B];
            load_entries(mean, loc + p * B * job.loc.j, job.loc.j,
                         job.loc.data && !job.loc.row ? job.d - p * B : 0, plan.loc);
            held.start(own + p * B, gap, mean);
        }
        for (int turn = first; turn < min(first + teams, panels); turn++) {
            if (B == MVN_RUN && p >= turn && p < panels)
                held.eliminate(own, gap, panel, turn == first ? 0 : (turn - 1) * B, turn * B);
            if (p == turn) {
                T run[ROWS];
                held.solve(panel + p * B * B, run);
#pragma unroll
                for (int r = 0; r < ROWS; r++) {
                    T &total = squares[threadIdx.x + r * blockDim.x];
                    total = p == 0 ? run[r] : total + run[r];
                    if (p + 1 < panels || job.solution.data)
                        store_entries(own + r * gap + p * B, 1, B, BY_PIECE, held.z[r], (T)1);
                }
            }
            if (teams > 1)
                __syncthreads();
        }
    }
}

template <typename T>
__device__ __forceinline__ void store_solution(const mvn_solve &job, const tiling &plan,
                                               int64_t outer, int64_t first_row, int rows,
                                               const T *tile, T *scales) {
    constexpr int SIZE = piece<T>::SIZE;
    __syncthreads();
    for_places(rows, 1, [&](int r, int) { scales[r] = scale_of<T>(job, outer, first_row + r); });
    __syncthreads();
    const mvn_view &view = job.solution;
    T *solution = item_at<T>(job.batch, view, outer, first_row);
    for_places(rows, (job.d + SIZE - 1) / SIZE, [&](int r, int c) {
        int j = c * SIZE;
        piece<T> z = *(const piece<T> *)(tile + r * plan.pitch + j);
        store_entries(solution + r * view.row + j * view.j, view.j, job.d - j, plan.solution,
                      z.entry, scales[r]);
    });
}

/* A running log-sum-exp that takes one exponential per term. */
template <typename T> struct log_sum {
    T most = sizeof(T) == 4 ? -FLT_MAX : -DBL_MAX, total = 0;

    __device__ void add(T term) {
        T ratio = exp(-fabs(term - most));
        total = term > most ? fma(total, ratio, (T)1) : total + ratio;
        most = fmax(most, term);
    }
    __device__ T result() const { return most + log(total); }
};

/* HOLDS_FACTOR puts the one factor before the tile, where a warp can read it faster. */
template <typename T, int B, int ROWS, bool HOLDS_FACTOR>
__global__ void __launch_bounds__(MAX_THREADS, B * sizeof(T) > 64 ? 2 : 4)
    solve_in_tiles(const __grid_constant__ mvn_solve job, const __grid_constant__ tiling plan) {
    extern __shared__ piece<char> shared[];
    const int packed_size = mvn_packed_size(B, job.d);
    T *tile = (T *)shared + (HOLDS_FACTOR ? packed_size : 0);
    T *squares = tile + plan.rows * plan.pitch;
    const mvn_batch &batch = job.batch;
    /* Outer indices come first, so that a value which they share is still in cache. */
    const int64_t outer = blockIdx.x % (unsigned)plan.outers;
    const int64_t first_row = (int64_t)(blockIdx.x / (unsigned)plan.outers) * plan.rows;
    const int rows = (int)ik_min(plan.rows, batch.rows - first_row);
    const T *packed = item_at<T>(batch, job.packed, outer, 0);
    const T *loc = item_at<T>(batch, job.loc, outer, 0);
    if (HOLDS_FACTOR) {
        for_places(packed_size / piece<T>::SIZE, 1, [&](int at, int) {
            __pipeline_memcpy_async(shared + at, (const piece<T> *)packed + at, sizeof *shared);
        });
        packed = (const T *)shared;
    }

    const bool mixes = !HOLDS_FACTOR && job.log_weights;
    T density[ROWS];
    log_sum<T> mixture[ROWS];
    for (int64_t k = 0; k < (mixes ? job.components : 1); k++) {
        bool stages = k == 0 || plan.panels > 1;
        if (stages && k > 0)
            __syncthreads();
        if (stages)
            stage<T, B>(job, plan, outer, first_row, rows, tile);
        solve_tile<T, B, ROWS>(job, plan, packed, loc, tile, squares);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            int row = threadIdx.x + r * blockDim.x;
            if (threadIdx.y > 0 || row >= rows || !job.density.data)
                continue;
            density[r] = fma((T)-0.5, squares[row], packed[packed_size - MVN_PACKED_TAIL]);
            if (!isfinite(density[r]))
                density[r] = settle_extreme(job, outer, first_row + row, k, plan.bad_index);
            if (mixes)
                mixture[r].add(density[r] + ((const T *)job.log_weights)[k]);
        }
        packed += packed_size;
        loc += job.loc_step;
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        int row = threadIdx.x + r * blockDim.x;
        if (threadIdx.y > 0 || row >= rows || !job.density.data)
            continue;
        T result = mixes ? mixture[r].result() : density[r];
        if (isnan(result))
            report_item(job, outer, first_row + row, plan.bad_index);
        *item_at<T>(batch, job.density, outer, first_row + row) = result;
    }
    if (B == MVN_RUN && job.solution.data)
        store_solution(job, plan, outer, first_row, rows, tile, squares);
}

template <typename T, int B, int ROWS>
ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    tiling plan = {};
    plan.outers = mvn_outers(&job.batch);
    plan.panels = (int)ik_ceil_div(job.d, B);
    plan.pitch = (plan.panels * B / piece<T>::SIZE | 1) * piece<T>::SIZE;
    plan.value = access_of<T>(job.value, job.d);
    plan.loc = access_of<T>(job.loc, job.d, job.loc_step);
    plan.solution = access_of<T>(job.solution, job.d);
    plan.bad_index = queue->bad_index;

    /* Several blocks should fit a multiprocessor, but the taller a tile, the fewer times a large
     * factor is read. A small batch is spread over more blocks. */
    const size_t row_bytes = (plan.pitch + 1) * sizeof(T);
    const size_t budget = ik_min(queue->gpu->max_shared_bytes, (job.d > 256 ? 72 : 36) * 1024);
    int team = team_size(ik_ceil_div(job.batch.rows, ROWS), MAX_THREADS);
    auto tiles = [&] { return plan.outers * ik_ceil_div(job.batch.rows, team * ROWS); };
    while (team > 1 && (team * ROWS * row_bytes > budget ||
                        (team > 8 && plan.panels > 1 && tiles() < queue->gpu->multiprocessors)))
        team /= 2;
    int threads = plan.panels > 8 ? MAX_THREADS : MAX_THREADS / 2;
    int teams = (int)ik_max(1, ik_min(plan.panels, threads / team));
    plan.rows = team * ROWS;
    size_t bytes = plan.rows * row_bytes, factor_bytes = mvn_packed_size(B, job.d) * sizeof(T);
    auto kernel = solve_in_tiles<T, B, ROWS, false>;
    if constexpr (B == MVN_RUN)
        if (!job.log_weights && 4 * factor_bytes <= 5 * bytes &&
            bytes + factor_bytes <= (size_t)queue->gpu->max_shared_bytes) {
            kernel = solve_in_tiles<T, B, ROWS, true>;
            bytes += factor_bytes;
        }
    return launch_over(queue, "solving with shared factors", kernel, tiles(), 1, dim3(team, teams),
                       bytes, job, plan);
}

template <typename T> ik_status launch_for_block(const ik_queue *queue, const mvn_solve &job) {
    if (job.block == MVN_RUN)
        return launch<T, MVN_RUN, 2>(queue, job);
    return job.block == 8 ? launch<T, 8, 2>(queue, job) : launch<T, 4, 2>(queue, job);
}

} // namespace

ik_status mvn_cuda_pack(const ik_queue *queue, const mvn_pack *job) {
    int panels = (int)ik_ceil_div(job->d, job->block);
    return launch_over(
        queue, "packing factors", job->dtype == IK_FLOAT32 ? pack<float> : pack<double>,
        mvn_outers(&job->batch) * panels, 1, job->d > 64 ? 1024 : 128, 0, *job, panels);
}

ik_status mvn_solve_in_tiles(const ik_queue *queue, const mvn_solve *job) {
    return job->dtype == IK_FLOAT32 ? launch_for_block<float>(queue, *job)
                                    : launch_for_block<double>(queue, *job);
}
