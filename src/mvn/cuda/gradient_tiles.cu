/* Gradients for rows that share packed factors, with z kept in shared memory.
 *
 * Floor per item, for the score or for the moments: about d (d + 4) instructions, or its bytes.
 * A score's order is mvn_solve's. For the moments a thread takes every so many rows, ascending;
 * each SEGMENT of them, the threads' sums are added in a fixed order and go on in float64.
 */
#include "mvn/cuda/tiles.cuh"

namespace {

/* sums += z * scale, for this group's share of the entries. */
template <typename T>
__device__ __forceinline__ void add_scaled(own_rows<T> sums, own_rows<T> z, const T (&scales)[ROWS],
                                           int d, bool is_first) {
    constexpr int SIZE = packet<T>::SIZE;
#pragma unroll 1
    for (int j = threadIdx.y * SIZE; j < d; j += blockDim.y * SIZE) {
        held_panel<T, SIZE> term, total = {};
        term.load(z, j);
        if (!is_first)
            total.load(sums, j);
#pragma unroll
        for (int at = 0; at < ROWS * SIZE; at++)
            total.z[at / SIZE][at % SIZE] += term.z[at / SIZE][at % SIZE] * scales[at / SIZE];
        total.store(sums, j);
    }
    sync_groups();
}

template <typename T>
__global__ void __launch_bounds__(TILE_THREADS, sizeof(T) == 4 ? 3 : 2)
    score_in_tiles(const __grid_constant__ mvn_solve job, const __grid_constant__ tiling plan) {
    extern __shared__ packet<char> shared[];
    tile_walk<T> walk(job, plan, shared);
    const T *weight = item_at<T>(job.batch, job.weight, walk.outer, 0);
    const int64_t weight_step = job.weight.stride[max(0, job.batch.axes - 1)];
    T scales[ROWS];
    auto use_state = [&](int64_t state, const T *packed, own_rows<T> means) {
        const own_rows<T> z = walk.own(plan.z);
        walk.load_scales(scales, weight + state * weight_step);
        solve_rows<T>(plan.row, packed, walk.own(plan.values), means, z, true, nullptr);
        solve_rows_back(plan.row, packed, z);
        if (plan.span == 1)
            return;
        add_scaled(walk.own(plan.sums), z, scales, job.d, state == 0);
#pragma unroll
        for (T &scale : scales)
            scale = 1;
    };
    walk.template run<true>(use_state, [&] {
        walk.share_scales(scales);
        walk.store_solution(plan.sums);
    });
}

constexpr int SIDE = MOMENT_SIDE, SEGMENT = 256;

/* A thread's part of the moments: one square of the lower triangle, for one slice of the rows. */
template <typename T> struct moment_sums {
    int squares, slices, slice, i, j;
    /* After the square: the sums of weight * z along j, and of weight. */
    T sums[SIDE + 2][SIDE] = {};

    __device__ __forceinline__ moment_sums(int d, int thread) {
        const int across = (d + SIDE - 1) / SIDE;
        squares = across * (across + 1) / 2;
        slices = TILE_THREADS / squares;
        slice = thread % slices;
        locate(thread / slices, i, j);
    }

    static __device__ __forceinline__ void locate(int square, int &i, int &j) {
        int line = (int)(sqrtf(2.0F * square + 0.5F) - 0.5F);
        i = line * SIDE;
        j = (square - line * (line + 1) / 2) * SIDE;
    }

    /* Entries past d only reach sums that are never written. */
    __device__ __forceinline__ void add(const T *z, int pitch, const T *weights, int rows) {
        T total = 0;
#pragma unroll 2
        for (int r = slice; r < rows; r += slices) {
            T left[SIDE], right[SIDE], weight = weights[r];
            load_entries(left, z + r * pitch + i, 1, SIDE, BY_PACKET);
            load_entries(right, z + r * pitch + j, 1, SIDE, BY_PACKET);
            total += weight;
#pragma unroll
            for (int c = 0; c < SIDE; c++) {
                right[c] *= weight;
                sums[SIDE][c] += right[c];
#pragma unroll
                for (int a = 0; a < SIDE; a++)
                    sums[a][c] = fma(left[a], right[c], sums[a][c]);
            }
        }
        sums[SIDE + 1][0] += total;
        /* Near an optimum the two nearly cancel, so subtract it now, before either sum grows. */
#pragma unroll
        for (int c = 0; c < SIDE; c++)
            sums[c][c] -= i == j ? total : 0;
    }

    /* Moves the sums to `out`, one line of the squares at a time. */
    __device__ __forceinline__ void flush(double *out, int d, bool adds, T *buffer, int thread) {
        constexpr int PITCH = MOMENT_BUFFER / SIDE;
#pragma unroll 1
        for (int a = 0; a < SIDE + 2; a++) {
            __syncthreads();
#pragma unroll
            for (int c = 0; c < SIDE; c++) {
                buffer[c * PITCH + thread] = sums[0][c];
#pragma unroll
                for (int line = 0; line < SIDE + 2; line++)
                    sums[line][c] = line <= SIDE ? sums[min(line + 1, SIDE + 1)][c] : 0;
            }
            __syncthreads();
#pragma unroll 1
            for (int at = thread; at < squares * SIDE; at += TILE_THREADS) {
                int first_i, first_j;
                locate(at / SIDE, first_i, first_j);
                const int row = a < SIDE ? first_i + a : d + a - SIDE, column = first_j + at % SIDE;
                const bool exists = a < SIDE    ? row < d && column <= row
                                    : a == SIDE ? first_i == first_j && column < d
                                                : at == 0;
                if (!exists)
                    continue;
                const T *terms = buffer + at % SIDE * PITCH + at / SIDE * slices;
                double total = adds ? out[row * d + column] : 0;
#pragma unroll 4
                for (int s = 0; s < slices; s++)
                    total += terms[s];
                out[row * d + column] = total;
            }
        }
    }
};

template <typename T>
__global__ void __launch_bounds__(TILE_THREADS, 2)
    moments_in_tiles(const __grid_constant__ mvn_solve job, const __grid_constant__ tiling plan) {
    extern __shared__ packet<char> shared[];
    tile_walk<T> walk(job, plan, shared);
    const T *weight = item_at<T>(job.batch, job.weight, walk.outer, 0);
    const int thread = walk.all.rank;
    moment_sums<T> own(job.d, thread);
    bool adds = job.adds;
    int gathered = 0;
    auto use_state = [&](int64_t, const T *packed, own_rows<T> means) {
        T scales[ROWS];
        walk.load_scales(scales, weight);
        solve_rows<T>(plan.row, packed, walk.own(plan.values), means, walk.own(plan.z), true,
                      nullptr);
        walk.share_scales(scales);
    };
    walk.template run<true>(use_state, [&] {
        if (own.i < job.d)
            own.add(walk.memory + plan.z, plan.pitch, walk.memory + plan.numbers, walk.rows);
        gathered += walk.rows;
        const int64_t end = ik_min((walk.slot + 1) * plan.range, job.batch.rows);
        if (gathered < SEGMENT * own.slices && walk.row + walk.rows < end)
            return;
        own.flush(item_at<double>(job.batch, job.moments, walk.outer, walk.slot), job.d, adds,
                  walk.memory + plan.values, thread);
        adds = true;
        gathered = 0;
    });
}

template <typename T> ik_status launch(const ik_queue *queue, const mvn_solve &job) {
    tiling plan = plan_tiles<T>(queue, job);
    return launch_over(queue, "finding gradients for shared factors",
                       job.goal == MVN_SCORE ? score_in_tiles<T> : moments_in_tiles<T>, plan.blocks,
                       1, plan.block, plan.bytes, job, plan);
}

} // namespace

ik_status mvn_gradient_in_tiles(const ik_queue *queue, const mvn_solve *job) {
    return job->dtype == IK_FLOAT32 ? launch<float>(queue, *job) : launch<double>(queue, *job);
}
