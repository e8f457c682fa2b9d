/* How the kernels for packed factors share out their work: a block takes a range of rows, a tile at
 * a time, against a span of states. It reads a tile once for all of those.
 */
#ifndef IK_MVN_CUDA_TILES_CUH
#define IK_MVN_CUDA_TILES_CUH

#include "mvn/cuda/panels.cuh"
#include "mvn/cuda/staging.cuh"

constexpr int TILE_THREADS = 128;

/* A thread sums a square of moments of this side, and a block adds them up in this much room. */
constexpr int MOMENT_SIDE = 8, MOMENT_BUFFER = MOMENT_SIDE * (TILE_THREADS + 1);

struct tiling {
    int64_t states, span;     /* the states of an outer index, and those of a block */
    unsigned groups, columns; /* of states; and those times the other outer indices */
    int64_t outer_step, packed_step, range;
    int held;          /* the states whose factors and means are in shared memory together */
    bool holds_factor; /* a large one is read where it is */
    bool prefetches;   /* the next tile, into L2 */
    panel_layout row;
    int rows, pitch, number_pitch;
    int means, values, z, sums, numbers; /* where shared memory's arrays start, after the factors */
    global_layout value, loc, solution;
    int64_t *bad_index;

    dim3 block;
    size_t bytes;
    int64_t blocks;
};

/* Lays out the blocks and their memory. */
template <typename T> tiling plan_tiles(const ik_queue *queue, const mvn_solve &job);

/* A block's place in the work, and its shared memory. */
template <typename T> struct tile_walk {
    const mvn_solve &job;
    const tiling &plan;
    T *memory;
    thread_group all;
    int64_t outer, states; /* the block's first, and their count */
    int64_t slot, row;     /* the range's number, and the tile's first row */
    int rows;

    __device__ __forceinline__ tile_walk(const mvn_solve &job, const tiling &plan, void *memory)
        : job(job), plan(plan),
          memory((T *)memory), all{(int)(threadIdx.y * blockDim.x + threadIdx.x),
                                   (int)(blockDim.x * blockDim.y)} {
        /* Outer indices come first, so that a value which they share is still in cache. */
        const unsigned column = blockIdx.x % plan.columns;
        const int64_t first_state = column % plan.groups * plan.span;
        outer = column / plan.groups * plan.outer_step + first_state;
        states = ik_min(plan.span, plan.states - first_state);
        slot = blockIdx.x / plan.columns;
    }

    /* This thread's rows of an array. In a tile too short for them, they are all one row. */
    __device__ __forceinline__ own_rows<T> own(int array, int pitch) const {
        return {memory + array + threadIdx.x * pitch, plan.rows > 1 ? (int)blockDim.x * pitch : 0};
    }
    __device__ __forceinline__ own_rows<T> own(int array) const { return own(array, plan.pitch); }
    __device__ __forceinline__ int own_row(int r) const { return threadIdx.x + r * blockDim.x; }

    /* Calls use_state(state, packed factor, means) for each state of a tile, and then use_tile().
     */
    template <bool HOLDS_FACTOR, typename UseState, typename UseTile>
    __device__ __forceinline__ void run(UseState use_state, UseTile use_tile) {
        const int d = job.d, width = plan.row.first_entry(plan.row.panels);
        const int packed_size = mvn_packed_size(MVN_RUN, d);
        const int64_t first = slot * plan.range, end = ik_min(first + plan.range, job.batch.rows);
        const T *value = item_at<T>(job.batch, job.value, outer, 0);
        const T *loc = item_at<T>(job.batch, job.loc, outer, 0);
        const T *packed = item_at<T>(job.batch, job.packed, outer, 0);
        if (job.loc.item.data)
            all.clear(memory + plan.means, plan.pitch, job.loc.row ? plan.rows : plan.held, d,
                      width);
        for (int at = all.rank; !job.loc.item.data && at < plan.held * plan.pitch; at += all.size)
            memory[plan.means + at] = 0;
#pragma unroll 1
        for (row = first; row < end; row += plan.rows) {
            rows = (int)ik_min(plan.rows, end - row);
#pragma unroll 1
            for (int64_t state = 0; state < states; state += plan.held) {
                const int count = (int)ik_min(plan.held, states - state);
                const bool is_new = row == first || states > plan.held;
                __syncthreads();
                /* One copy of the code for the values, and for the means of either kind. */
#pragma unroll 1
                for (int is_loc = state > 0;
                     is_loc <= (job.loc.row || (is_new && job.loc.item.data)); is_loc++) {
                    const bool of_rows = !is_loc || job.loc.row;
                    const global_layout &view = is_loc ? plan.loc : plan.value;
                    all.fetch(memory + (is_loc ? plan.means : plan.values), plan.pitch,
                              (is_loc ? loc : value) + (of_rows ? row : state) * view.row_stride,
                              view, of_rows ? rows : count, d);
                }
                all.clear(memory + plan.values, plan.pitch, state == 0 ? rows : 0, d, width);
                if (HOLDS_FACTOR && is_new)
                    all.fetch(memory, packed_size, packed + state * plan.packed_step,
                              {plan.packed_step, 1, true}, count, packed_size);
                __pipeline_commit();
                __pipeline_wait_prior(0);
                __syncthreads();
                if (plan.prefetches && state == 0)
                    prefetch_rows(value, row + rows, end);
#pragma unroll 1
                for (int k = 0; k < count; k++)
                    use_state(state + k,
                              HOLDS_FACTOR ? memory + k * packed_size
                                           : packed + (state + k) * plan.packed_step,
                              job.loc.row ? own(plan.means)
                                          : own_rows<T>{memory + plan.means + k * plan.pitch, 0});
            }
            use_tile();
        }
    }

    __device__ __forceinline__ void prefetch_rows(const T *value, int64_t first, int64_t end) {
        constexpr int LINE = 128 / sizeof(T);
        const int entries = (int)ik_min(plan.rows, end - first) * job.d;
#pragma unroll 1
        for (int at = all.rank * LINE; at < entries; at += all.size * LINE)
            prefetch(value + first * job.d + at);
    }

    /* The scales of this thread's rows for a state, and zeros past the tile's end. */
    __device__ __forceinline__ void load_scales(T (&scales)[ROWS], const T *weight) const {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            scales[r] = own_row(r) >= rows ? 0
                        : job.weight.item.data
                            ? (T)job.scale * weight[(row + own_row(r)) * job.weight.row]
                            : (T)job.scale;
    }

    /* Stores the scales in shared memory. After its barrier the whole block sees them and the tile.
     */
    __device__ __forceinline__ void share_scales(const T (&scales)[ROWS]) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (threadIdx.y == 0 && own_row(r) < rows)
                memory[plan.numbers + own_row(r)] = scales[r];
        __syncthreads();
    }

    /* Writes an array times the shared scales. */
    __device__ __forceinline__ void store_solution(int array) const {
        all.store(item_at<T>(job.batch, job.solution, outer, row), plan.solution, memory + array,
                  plan.pitch, memory + plan.numbers, rows, job.d);
    }
};

#endif
