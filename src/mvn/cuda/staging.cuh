/* Copying rows between global and shared memory. */
#ifndef IK_MVN_CUDA_STAGING_CUH
#define IK_MVN_CUDA_STAGING_CUH

#include "mvn/cuda/common.cuh"

#include <cuda_pipeline.h>

/* A tile's rows lie an odd count of packets apart, so that a warp's fall in different banks. */
template <typename T> __host__ __device__ constexpr int pitch_for(int d) {
    return ((d + packet<T>::SIZE - 1) / packet<T>::SIZE | 1) * packet<T>::SIZE;
}

/* How rows lie in global memory. */
struct global_layout {
    int64_t row_stride, column_stride;
    bool in_packets;
};

template <typename T> global_layout layout_of(const mvn_view &view, int d) {
    return {view.row, view.item.column_stride, access_of<T>(view, d) == BY_PACKET};
}

/* a / b for counts of threads, at a fifth of an integer division's cost. */
__device__ __forceinline__ int small_quotient(int a, int b) {
    return (int)__fdividef(a + 0.5F, b);
}

/* The threads that move a tile together. */
struct thread_group {
    int rank, size;

    /* Calls visit(in the tile, in global memory, row) for each WIDTH entries of the rows.
     * Neighbouring threads take neighbouring addresses, and each then only increments its two
     * pointers. */
    template <int WIDTH, typename T, typename Global, typename Visit>
    __device__ __forceinline__ void for_each_entry(T *tile, int pitch, Global *global,
                                                   const global_layout &view, int rows, int d,
                                                   Visit visit) const {
        const bool transposed = WIDTH == 1 && view.row_stride == 1;
        const int lines = transposed ? d : rows, places = transposed ? rows : d / WIDTH;
        const int across = min(places, size), down = small_quotient(size, across);
        const int first = small_quotient(rank, across), tile_line = transposed ? 1 : pitch;
        const int64_t line = transposed ? view.column_stride : view.row_stride,
                      place = transposed ? 1 : WIDTH * view.column_stride;
        const int64_t step = down * line * (int64_t)sizeof(T);
        if (first >= down)
            return;
#pragma unroll 1
        for (int c = rank - first * across; c < places; c += across) {
            T *in_tile = tile + first * tile_line + c * (transposed ? pitch : WIDTH);
            Global *in_global = global + first * line + c * place;
            int at = first;
            auto take = [&] {
                visit(in_tile, in_global, transposed ? c : at);
                in_tile += down * tile_line;
                in_global = past(in_global, step);
                at += down;
            };
#pragma unroll 1
            while (at < lines - 3 * down)
                take(), take(), take(), take();
#pragma unroll 1
            while (at < lines)
                take();
        }
    }

    /* Starts to copy rows of d entries. */
    template <typename T>
    __device__ __forceinline__ void fetch(T *tile, int pitch, const T *from,
                                          const global_layout &view, int rows, int d) const {
        if (view.in_packets)
            for_each_entry<packet<T>::SIZE>(
                tile, pitch, from, view, rows, d, [](T *in_tile, const T *in_global, int) {
                    __pipeline_memcpy_async(in_tile, in_global, sizeof(packet<T>));
                });
        else
            for_each_entry<1>(tile, pitch, from, view, rows, d,
                              [](T *in_tile, const T *in_global, int) {
                                  __pipeline_memcpy_async(in_tile, in_global, sizeof(T));
                              });
    }

    /* Clears the entries of each row from `first` up to `end`: at most three. */
    template <typename T>
    __device__ __forceinline__ void clear(T *tile, int pitch, int rows, int first, int end) const {
#pragma unroll 1
        for (int r = first < end ? rank : rows; r < rows; r += size)
#pragma unroll
            for (int j = 1; j < 4; j++)
                if (end - j >= first)
                    tile[r * pitch + end - j] = 0;
    }

    /* Stores rows of d entries, each times its scale. */
    template <typename T>
    __device__ __forceinline__ void store(T *to, const global_layout &view, const T *tile,
                                          int pitch, const T *scales, int rows, int d) const {
        constexpr int SIZE = packet<T>::SIZE;
        if (view.in_packets)
            for_each_entry<SIZE>(
                tile, pitch, to, view, rows, d, [&](const T *in_tile, T *in_global, int r) {
                    packet<T> held = *(const packet<T> *)in_tile;
                    store_entries(in_global, 1, SIZE, BY_PACKET, held.entry, scales[r]);
                });
        else
            for_each_entry<1>(
                tile, pitch, to, view, rows, d,
                [&](const T *in_tile, T *in_global, int r) { *in_global = *in_tile * scales[r]; });
    }
};

#endif
