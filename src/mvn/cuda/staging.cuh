/* Copying rows between global and shared memory. */
#ifndef IK_MVN_CUDA_STAGING_CUH
#define IK_MVN_CUDA_STAGING_CUH

#include "mvn/cuda/common.cuh"

#include <cuda_pipeline.h>

/* A tile's rows lie an odd count of pieces apart, so that a warp's fall in different banks. */
template <typename T> __host__ __device__ constexpr int pitch_for(int d) {
    return ((d + piece<T>::SIZE - 1) / piece<T>::SIZE | 1) * piece<T>::SIZE;
}

/* How rows lie in global memory. */
struct layout {
    int64_t row, j;
    bool in_pieces;
};

template <typename T> layout layout_of(const mvn_view &view, int d) {
    return {view.row, view.j, access_of<T>(view, d) == BY_PIECE};
}

/* a / b for counts of threads, at a fifth of an integer division's cost. */
__device__ __forceinline__ int small_quotient(int a, int b) {
    return (int)__fdividef(a + 0.5F, b);
}

/* The threads that move a tile together. */
struct crew {
    int member, size;

    /* Calls visit(in the tile, in global memory, row) for each WIDTH entries of the rows.
     * Neighbours take what lies together, and each then only adds steps to its two addresses. */
    template <int WIDTH, typename T, typename Global, typename Visit>
    __device__ __forceinline__ void for_places(T *tile, int pitch, Global *global,
                                               const layout &view, int rows, int d,
                                               Visit visit) const {
        const bool turned = WIDTH == 1 && view.row == 1;
        const int lines = turned ? d : rows, places = turned ? rows : d / WIDTH;
        const int across = min(places, size), down = small_quotient(size, across);
        const int first = small_quotient(member, across), tile_line = turned ? 1 : pitch;
        const int64_t line = turned ? view.j : view.row, place = turned ? 1 : WIDTH * view.j;
        const int64_t step = down * line * (int64_t)sizeof(T);
        if (first >= down)
            return;
#pragma unroll 1
        for (int c = member - first * across; c < places; c += across) {
            T *near = tile + first * tile_line + c * (turned ? pitch : WIDTH);
            Global *far = global + first * line + c * place;
            int at = first;
            auto take = [&] {
                visit(near, far, turned ? c : at);
                near += down * tile_line;
                far = past(far, step);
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
    __device__ __forceinline__ void fetch(T *tile, int pitch, const T *from, const layout &view,
                                          int rows, int d) const {
        if (view.in_pieces)
            for_places<piece<T>::SIZE>(tile, pitch, from, view, rows, d,
                                       [](T *near, const T *far, int) {
                                           __pipeline_memcpy_async(near, far, sizeof(piece<T>));
                                       });
        else
            for_places<1>(tile, pitch, from, view, rows, d, [](T *near, const T *far, int) {
                __pipeline_memcpy_async(near, far, sizeof(T));
            });
    }

    /* Clears the entries of each row from `first` up to `end`: at most three. */
    template <typename T>
    __device__ __forceinline__ void clear(T *tile, int pitch, int rows, int first, int end) const {
#pragma unroll 1
        for (int r = first < end ? member : rows; r < rows; r += size)
#pragma unroll
            for (int j = 1; j < 4; j++)
                if (end - j >= first)
                    tile[r * pitch + end - j] = 0;
    }

    /* Stores rows of d entries, each times its scale. */
    template <typename T>
    __device__ __forceinline__ void store(T *to, const layout &view, const T *tile, int pitch,
                                          const T *scales, int rows, int d) const {
        constexpr int SIZE = piece<T>::SIZE;
        if (view.in_pieces)
            for_places<SIZE>(tile, pitch, to, view, rows, d, [&](const T *near, T *far, int r) {
                piece<T> held = *(const piece<T> *)near;
                store_entries(far, 1, SIZE, BY_PIECE, held.entry, scales[r]);
            });
        else
            for_places<1>(tile, pitch, to, view, rows, d,
                          [&](const T *near, T *far, int r) { *far = *near * scales[r]; });
    }
};

#endif
