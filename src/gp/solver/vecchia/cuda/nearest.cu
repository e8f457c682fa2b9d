/* Queries of a k-d tree, a warp for each: a lane for each row of a leaf, or each node of a fan.
 * Distances take the CPU's operations in its order, so both find the same rows. */
#include "gp/kernel/cuda/shortlist.cuh"
#include "gp/solver/vecchia/tree.h"
#include "runtime/cuda/launch.cuh"

namespace {

static_assert(IK_GP_LEAF == WARP);

constexpr int STACK = IK_GP_DEEPEST * IK_GP_FAN;

struct Query {
    const ik_gp_tree &tree;
    const double *x;
    double visible;        /* rows below this count */
    double radius, newest; /* a candidate is nearer, or as near and below this row */
    Shortlist list;
    double *distances; /* the stack: at most that of any row in each node */
    int32_t *nodes;
    int top;

    __device__ void scan_leaf(int32_t node) {
        const double *slots =
            tree.slots + (node - tree.leaves) * (tree.dims + 1) * IK_GP_LEAF + threadIdx.x;
        double sum = 0, row = slots[tree.dims * IK_GP_LEAF];
#pragma unroll 4
        for (int k = 0; k < tree.dims; k++) {
            double difference = slots[k * IK_GP_LEAF] - x[k];
            sum += difference * difference;
        }
        list.add(row < visible && (sum < radius || (sum == radius && row < newest)), sum,
                 (int32_t)row);
    }

    /* Pushes those of part of a node's fan that reach into the radius: the nearest on top, then the
     * lowest. */
    __device__ void push_fan(int32_t node, int begin, int end) {
        int child = threadIdx.x % IK_GP_FAN;
        const double *box = ik_gp_box(&tree, (int64_t)IK_GP_FAN * node) + child;
        double sum = 0;
#pragma unroll 4
        for (int k = 0; k < tree.dims; k++) {
            double difference =
                fmin(box[(2 * k + 1) * IK_GP_FAN], fmax(box[2 * k * IK_GP_FAN], x[k])) - x[k];
            sum += difference * difference;
        }
        bool wanted = threadIdx.x >= begin && threadIdx.x < end && sum <= radius;
        unsigned takers = __ballot_sync(ALL_LANES, wanted);
        double least = wanted ? sum : INFINITY;
        for (int apart = IK_GP_FAN / 2; apart; apart /= 2)
            least = fmin(least, __shfl_xor_sync(ALL_LANES, least, apart));
        int nearest = __ffs(__ballot_sync(ALL_LANES, wanted && sum == least)) - 1;
        if (wanted) {
            unsigned below = takers & ~(1U << nearest) & (child == nearest ? ~0U : ~1U << child);
            int slot = top + __popc(below);
            distances[slot] = sum;
            nodes[slot] = IK_GP_FAN * node + child;
        }
        top += __popc(takers);
        __syncwarp();
    }
};

__global__ void __launch_bounds__(WARP) find_nearest(ik_gp_search_job job, int capacity) {
    extern __shared__ double memory[];
    const ik_gp_tree &tree = job.tree;
    int64_t row = job.rows ? job.rows[blockIdx.x] : blockIdx.x;
    double visible = (double)(job.rows ? row : tree.count);
    int32_t *integers = (int32_t *)(memory + STACK + capacity);
    Query q = {tree,    job.x + row * tree.dims,
               visible, INFINITY,
               visible, {memory + STACK, integers + STACK, 0},
               memory,  integers,
               0};
    int roots = 1 << (__ffsll(tree.leaves) - 1) % 3;
    q.push_fan(0, roots, 2 * roots); /* the fan of 0 is the top three levels */
    while (q.top) {
        int32_t node = q.nodes[--q.top];
        double distance = q.distances[q.top];
        __syncwarp();
        /* Among many repeats of a point, only the lowest rows are looked at. */
        if (distance > q.radius ||
            (distance == q.radius && ik_gp_box(&tree, node)[2 * tree.dims * IK_GP_FAN] >= q.newest))
            continue;
        if (node < tree.leaves) {
            q.push_fan(node, 0, IK_GP_FAN);
            continue;
        }
        q.scan_leaf(node);
        if (q.list.count >= (isinf(q.radius) ? job.width : min(2 * job.width, capacity - WARP))) {
            q.list.prune(job.width);
            q.radius = q.list.distances[job.width - 1];
            q.newest = q.list.rows[job.width - 1];
        }
    }
    q.list.prune(job.width);
    for (int j = threadIdx.x; j < job.width; j += WARP)
        job.neighbours[(int64_t)blockIdx.x * job.width + j] = q.list.rows[j];
}

ik_status launch(const ik_queue *queue, const void *context, size_t *used) {
    auto job = (const ik_gp_search_job *)context;
    int capacity = Shortlist::capacity_for(job->width * 3 / 2 + WARP + 1);
    return used ? IK_OK
                : ik_cuda_launch(queue, "finding neighbours", find_nearest, job->count, WARP,
                                 (STACK + capacity) * (sizeof(double) + sizeof(int32_t)), *job,
                                 capacity);
}

} // namespace

const ik_gp_routine ik_gp_find_nearest_gpu = launch;
