/* The gradient of the log decays on a GPU: a block takes one chunk.
 * Its four matrix products run on tensor cores in split float32 where there are any. */
#ifndef IK_ATTENTION_LINEAR_CUDA_GATES_CUH
#define IK_ATTENTION_LINEAR_CUDA_GATES_CUH

#include "attention/linear/cuda/gate_sums.cuh"

namespace {

/* Rows of q, k, v, do or a state. Normalising adds a column: `extra`, or else `constant`. */
template <class Real> struct GateMatrix {
    const void *data;
    const Real *extra;
    int64_t row_stride, column_stride, extra_stride;
    int dtype, rows, columns, depth;
    Real constant;

    __device__ __forceinline__ Real at(int row, int column) const {
        if (row >= rows || column >= depth)
            return 0;
        if (column == columns)
            return extra ? extra[row * extra_stride] : constant;
        return data ? load_real<Real>(data, dtype, row * row_stride + column * column_stride) : 0;
    }
};

enum { GATE_Q, GATE_K, GATE_GRAD_OUT, GATE_V, GATE_STATE, GATE_GRAD_STATE, GATE_MATRICES };

template <class Real> struct GateShared : GateSums<Real> {
    static constexpr int DEPTH = 128 / sizeof(Real), PITCH = DEPTH + (sizeof(Real) == 4 ? 8 : 1);
    alignas(16) Real tiles[2][CHUNK][PITCH];
    GateMatrix<Real> matrices[GATE_MATRICES];
};

template <class Real>
__device__ void describe_chunk(GateShared<Real> &shared, const attention_gate_job &job) {
    const attention_problem &problem = job.problem;
    const attention_range range = attention_locate(&problem, CHUNK, blockIdx.x);
    const int which = threadIdx.x;
    GateMatrix<Real> matrix = {};
    if (which < GATE_STATE) {
        const attention_rows &rows = *(which == GATE_Q   ? &job.q
                                       : which == GATE_K ? &job.k
                                       : which == GATE_V ? &job.v
                                                         : &job.grad_out);
        int size = sizeof(Real) == 8 ? 8 : rows.dtype == IK_FLOAT32 ? 4 : 2;
        matrix = {(const char *)rows.view.data + attention_row(&rows, &range, range.from) * size,
                  nullptr,
                  rows.view.row_stride,
                  rows.view.column_stride,
                  TOKEN_FIELDS,
                  rows.dtype,
                  (int)(range.to - range.from),
                  (int)rows.view.columns,
                  0,
                  1};
        if (which == GATE_GRAD_OUT)
            matrix.extra = (const Real *)problem.table +
                           attention_table_row(&problem, &range, range.from) + TOKEN_EXTRA;
    } else {
        bool at_end = which == GATE_GRAD_STATE;
        attention_state state = attention_state_at_edge(
            &problem, &range, at_end, at_end ? &job.grad_final : &job.initial,
            at_end ? &job.grad_checkpoints : &job.checkpoints, CHUNK, false);
        matrix = {state.matrix,
                  (const Real *)state.normalizer,
                  state.row,
                  state.column,
                  state.normalizer_step,
                  problem.state_dtype,
                  problem.keys,
                  problem.values,
                  0,
                  0};
    }
    matrix.depth = matrix.columns + (which > GATE_K && problem.normalize);
    shared.matrices[which] = matrix;
    if (which == 0)
        shared.range = range;
}

/* Adds the tiles' product to the sums, which are laid out as a tensor core's. */
template <class Real>
IK_DEVICE void multiply_tiles(Real (&sums)[CHUNK / 8][4], const GateShared<Real> &shared) {
    constexpr int DEPTH = GateShared<Real>::DEPTH;
    const int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4, row = threadIdx.x / WARP * 16 + g;
#if __CUDA_ARCH__ >= 800
    if constexpr (sizeof(Real) == 4) {
        using Format = fragments::Float32;
        auto pair = [&](int tile, int line, int at) {
            return *(const float2 *)&shared.tiles[tile][line][at + 2 * t];
        };
#pragma unroll 1
        for (int at = 0; at < DEPTH; at += 16) {
            Format::Pair left[4];
#pragma unroll
            for (int block = 0; block < 4; block++)
                left[block] = Format::of_raw<fragments::LEFT>(
                    pair(0, row + block % 2 * 8, at + block / 2 * 8));
#pragma unroll
            for (int part = 0; part < CHUNK / 8; part++) {
                float own[4] = {};
                Format::multiply_add(
                    own, left, Format::of_raw<fragments::RIGHT>(pair(1, 8 * part + g, at)),
                    Format::of_raw<fragments::RIGHT>(pair(1, 8 * part + g, at + 8)));
#pragma unroll
                for (int index = 0; index < 4; index++)
                    sums[part][index] += own[index];
            }
        }
    } else
#endif
    {
#pragma unroll 1
        for (int at = 0; at < DEPTH; at++) {
#pragma unroll
            for (int index = 0; index < CHUNK / 2; index++) {
                Real &sum = sums[index / 4][index % 4];
                sum = fma(shared.tiles[0][row + index / 2 % 2 * 8][at],
                          shared.tiles[1][index / 4 * 8 + 2 * t + index % 2][at], sum);
            }
        }
    }
}

/* CHUNK rows of a matrix from `first_row`, at the columns from `first`. */
template <class Real>
IK_DEVICE void fill_gate_tile(GateShared<Real> &shared, int tile, int which, int first_row,
                              int first) {
    constexpr int DEPTH = GateShared<Real>::DEPTH, PASS = GATE_THREADS / DEPTH;
    const GateMatrix<Real> matrix = shared.matrices[which];
    const int column = threadIdx.x % DEPTH, rows = matrix.rows - first_row;
    /* A thread has one column, so it can choose its source once and then only stride. */
    const bool is_extra = first + column == matrix.columns && first + column < matrix.depth;
    const void *data = is_extra                          ? matrix.extra
                       : first + column < matrix.columns ? matrix.data
                                                         : nullptr;
    const int64_t stride = is_extra ? matrix.extra_stride : matrix.row_stride;
    const int64_t start =
        first_row * stride + (is_extra ? 0 : (first + column) * matrix.column_stride);
    const int dtype = is_extra ? IK_FLOAT32 : matrix.dtype;
    const Real otherwise = is_extra ? matrix.constant : 0;
    Real values[CHUNK / PASS];
    if (sizeof(Real) == 8 || dtype == IK_FLOAT32) {
#pragma unroll
        for (int index = 0, row = threadIdx.x / DEPTH; index < CHUNK / PASS; index++, row += PASS)
            values[index] =
                data && row < rows ? ((const Real *)data)[start + row * stride] : otherwise;
    } else {
#pragma unroll
        for (int index = 0, row = threadIdx.x / DEPTH; index < CHUNK / PASS; index++, row += PASS) {
            uint16_t bits = data && row < rows ? ((const uint16_t *)data)[start + row * stride] : 0;
            values[index] =
                dtype == IK_BFLOAT16 ? ik_from_bfloat16(bits) : fragments::Float16::widen(bits).x;
        }
    }
#pragma unroll
    for (int index = 0; index < CHUNK / PASS; index++)
        shared.tiles[tile][threadIdx.x / DEPTH + index * PASS][column] = values[index];
}

/* Products 0 and 1 are q k^T and do v^T. The rest are do S^T and v D^T for each CHUNK of keys,
 * whose rows are then dotted with those of q and k. */
template <class Real> IK_DEVICE void run_gate_product(GateShared<Real> &shared, int product) {
    constexpr int DEPTH = GateShared<Real>::DEPTH;
    const int odd = product % 2, first_key = product < 2 ? 0 : (product / 2 - 1) * CHUNK;
    const int left = product < 2 ? 2 * odd : GATE_GRAD_OUT + odd;
    const int right = product < 2 ? left + 1 : GATE_STATE + odd;
    const int row = threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4, column = threadIdx.x % 4 * 2;
    Real sums[CHUNK / 8][4] = {};
#pragma unroll 1
    for (int first = 0; first < shared.matrices[left].depth; first += DEPTH) {
        __syncthreads();
#pragma unroll 1
        for (int tile = 0; tile < 2; tile++)
            fill_gate_tile(shared, tile, tile ? right : left, tile ? first_key : 0, first);
        __syncthreads();
        multiply_tiles(sums, shared);
    }
    if (product < 2) {
#pragma unroll
        for (int index = 0; index < CHUNK / 2; index++) {
            Real &pair = shared.pairs[row + index / 2 % 2 * 8][index / 4 * 8 + column + index % 2];
            pair = sums[index / 4][index % 4] * (odd ? pair : 1);
        }
        return;
    }
    Real forms[2] = {};
#pragma unroll 1
    for (int first = 0; first < CHUNK; first += 2 * DEPTH) {
        __syncthreads();
#pragma unroll 1
        for (int tile = 0; tile < 2; tile++)
            fill_gate_tile(shared, tile, GATE_Q + odd, 0, first_key + first + tile * DEPTH);
        __syncthreads();
#pragma unroll
        for (int index = 0; index < CHUNK / 2; index++) {
            int half = index / 2 % 2, key = index / 4 * 8 % (2 * DEPTH);
            if (index / 4 * 8 - key == first)
                forms[half] =
                    fma(sums[index / 4][index % 4],
                        shared.tiles[key / DEPTH][row + 8 * half][key % DEPTH + column + index % 2],
                        forms[half]);
        }
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        Real form = sum_of_lanes(forms[half], 4);
        if (column == 0)
            shared.forms[odd][row + 8 * half] += form;
    }
}

template <class Real>
__global__ void __launch_bounds__(GATE_THREADS)
    differentiate_gates(const __grid_constant__ attention_gate_job job) {
    extern __shared__ __align__(128) char bytes[];
    GateShared<Real> &shared = *(GateShared<Real> *)bytes;
    const attention_problem &problem = job.problem;
    const int own = threadIdx.x;
    if (own < GATE_MATRICES)
        describe_chunk(shared, job);
    shared.forms[own / CHUNK][own % CHUNK] = 0;
    __syncthreads();
    if (shared.range.to <= shared.range.from)
        return;
    load_decays(shared, problem);
#pragma unroll 1
    for (int product = 0; product < 2 + 2 * ((problem.keys + CHUNK - 1) / CHUNK); product++)
        run_gate_product(shared, product);

    const GateMatrix<Real> &state = shared.matrices[GATE_STATE],
                           &grad = shared.matrices[GATE_GRAD_STATE];
    Real across = 0;
    for (int column = own % WARP; column < state.depth; column += WARP) {
#pragma unroll 4
        for (int key = own / WARP; key < problem.keys; key += GATE_THREADS / WARP)
            across = fma(state.at(key, column), grad.at(key, column), across);
    }
    across = sum_of_lanes(across);
    if (own % WARP == 0)
        shared.across[own / WARP] = across;
    __syncthreads();
    store_gate_gradients(shared, job);
}

template <class Real> ik_status launch_gates(const ik_queue *queue, const attention_gate_job *job) {
    const attention_problem *problem = &job->problem;
    const char *doing = "differentiating attention's decay";
    bool taken;
    IK_TRY(attention_gates_on_hopper(queue, job, &taken));
    if (taken)
        return IK_OK;
    return ik_cuda_launch(queue, doing, differentiate_gates<Real>,
                          (unsigned)attention_range_count(problem, CHUNK), GATE_THREADS,
                          sizeof(GateShared<Real>), *job);
}

} // namespace

#endif
