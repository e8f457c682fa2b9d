/* The tensor-core scan's shared memory: tiles of tokens on their way in, and sums on their way out.
 *
 * A stage holds a tile, step by step. A step is the panels of y, then of z, then the tokens' table
 * entries if there are any, then the panels of x. After the stages come two buffers of sums, each
 * [slice][token][column], where the column past the block's own holds the denominator.
 */
#ifndef IK_ATTENTION_LINEAR_CUDA_MMA_TILES_CUH
#define IK_ATTENTION_LINEAR_CUDA_MMA_TILES_CUH

#include "attention/linear/cuda/scan.cuh"

constexpr int SLICE = fragments::PANEL_COLUMNS; /* rows of the state that one warp holds */
constexpr int MOST_COLUMNS = 2 * SLICE;         /* of the state that one block holds */
constexpr int MOST_PANELS = (2 * IK_ATTENTION_MAX_SIZE + MOST_COLUMNS) / SLICE;
constexpr int TABLE_BYTES = STEP * TOKEN_FIELDS * sizeof(float);

/* How a launch shares out its work. Nothing here affects the results. */
struct Tiling {
    int slices, column_warps, slice_warps; /* a slice's warps include that for the column of ones */
    int columns, column_blocks;
    int tokens, stages;
    int first_producer, producers; /* the warps that fetch tiles and write outputs */
    int panel_bytes, z_offset, table_offset, x_offset, step_bytes, stage_bytes;
    int sum_pitch, slice_sums, buffer_sums; /* in floats */
};

/* At most SLICE columns of one tensor, from its range's first token. */
struct alignas(16) Panel {
    char *data;
    int64_t token_bytes, column_bytes;
    int offset; /* in a step */
    short columns;
    short unit; /* bytes that can move at once: 16, 8, 4 or one element */
};

/* What a block looks up while it runs. It lies in shared memory, to spare registers. */
struct Task {
    Panel inputs[MOST_PANELS], outputs[MOST_COLUMNS / SLICE], denominator;
    attention_range range;
    attention_state source, target;
    const char *table;
    float scale, eps;
    int scan, input_count, output_count, first_column, tokens;
    bool has_work;
};

IK_DEVICE Panel panel_of(const attention_rows &rows, const attention_range &range, int size,
                         int first, int end, int offset) {
    int64_t at = attention_row(&rows, &range, range.from) + first * rows.view.column_stride;
    Panel panel = {(char *)rows.view.data + at * size, rows.view.row_stride * size,
                   rows.view.column_stride * size, offset, (short)min(SLICE, end - first)};
    unsigned bits =
        (unsigned)((uintptr_t)panel.data | panel.token_bytes) | panel.columns * size | 16;
    panel.unit = rows.view.column_stride == 1 ? bits & -bits : size;
    return panel;
}

/* Fills in the block's task. The first warp calls it, and each lane describes one panel. */
static __device__ __noinline__ void describe_task(Task &task, const attention_pass &job,
                                                  const Tiling &tiling, int size) {
    const ScanBlock block = find_scan_block(job, tiling.column_blocks);
    const attention_scan &scan = *block.scan;
    const attention_range &range = block.range;
    const int first = block.column_block * tiling.columns, lane = threadIdx.x;
    const int end = min(first + tiling.columns, scan.columns);
    const int z_panels = (end - first + SLICE - 1) / SLICE, slices = tiling.slices;
    const int input_count = slices + z_panels + (scan.out.view.data ? slices : 0);
    const int output_count = scan.out.view.data ? z_panels : 0;
    if (lane < input_count + output_count) {
        /* y, z, x and the output, in turn */
        int which = 0, index = lane;
        for (int count; index >= (count = which % 2 ? z_panels : slices); which++)
            index -= count;
        const attention_rows &rows = *(which == 0   ? &scan.y
                                       : which == 1 ? &scan.z
                                       : which == 2 ? &scan.x
                                                    : &scan.out);
        int offset = which == 0 ? 0 : which == 1 ? tiling.z_offset : tiling.x_offset;
        *(which < 3 ? &task.inputs[lane] : &task.outputs[index]) =
            panel_of(rows, range, size, (which % 2 ? first : 0) + index * SLICE,
                     which % 2 ? end : (int)rows.view.columns, offset + index * tiling.panel_bytes);
    }
    if (lane > 0)
        return;
    task.denominator = panel_of(job.denominator, range, sizeof(float), 0,
                                job.denominator.view.data && first == 0, 0);
    task.range = range;
    task.source = attention_source(&job, &scan, &range);
    task.target = attention_target(&job, &scan, &range);
    task.table = (const char *)job.problem.table +
                 attention_table_row(&job.problem, &range, range.from) * sizeof(float);
    task.scale = (float)attention_nan_if_malformed(&job.problem, scan.scale);
    task.eps = (float)job.eps;
    task.scan = (int)(block.scan - job.scans);
    task.input_count = input_count;
    task.output_count = output_count;
    task.first_column = first;
    task.tokens = (int)(range.to - range.from);
    task.has_work = block.has_work;
}

#if __CUDA_ARCH__ >= 800

/* One warp starts the copy of a panel's `tokens` tokens, BYTES to a lane, and pads it with zeros
 * to whole steps and SLICE columns. */
template <class Format, int BYTES>
IK_DEVICE void copy_panel(char *to, const Panel &panel, int step_bytes, int first, int tokens) {
    constexpr int SIZE = sizeof(typename Format::Element);
    constexpr int PER_ROW = SLICE * SIZE / BYTES, LANES = PER_ROW < WARP ? PER_ROW : WARP;
    constexpr int PASS = WARP / LANES, GROUP = BYTES == 16 ? STEP : 4; /* in rows */
    const int row = threadIdx.x % WARP / LANES;
#pragma unroll 1
    for (int copy = threadIdx.x % LANES; copy < PER_ROW; copy += LANES) {
        const int column = copy * BYTES / SIZE;
        const int64_t column_bytes = BYTES == SIZE ? panel.column_bytes : SIZE;
        const char *from = panel.data + (first + row) * panel.token_bytes + column * column_bytes;
        char *own = to + Format::row_offset(row) + copy * BYTES;
        const int rows = column < panel.columns ? tokens - row : 0;
#pragma unroll 1
        for (unsigned done = 0; done < (unsigned)(tokens + STEP - 1) / STEP * STEP; done += GROUP) {
            char *group = own + done / STEP * step_bytes + Format::row_offset(done % STEP);
#pragma unroll
            for (int more = 0; more < GROUP; more += PASS, from += PASS * panel.token_bytes)
                fragments::copy_async<BYTES>(group + Format::row_offset(more), from,
                                             (int)done + more < rows);
        }
    }
}

/* cp.async cannot move 2 bytes, so 16-bit elements that are apart or unaligned are loaded here. */
template <class Format>
IK_DEVICE void gather_panel(char *to, const Panel &panel, int step_bytes, int first, int tokens) {
    constexpr int GROUP = 8;
    const int column = threadIdx.x % WARP * 2;
    const char *from = panel.data + first * panel.token_bytes + column * panel.column_bytes;
#pragma unroll 1
    for (unsigned done = 0; done < (unsigned)(tokens + STEP - 1) / STEP * STEP; done += GROUP) {
        char *group = to + done / STEP * step_bytes + Format::row_offset(done % STEP) + 2 * column;
        uint32_t low[GROUP], high[GROUP];
#pragma unroll
        for (int row = 0; row < GROUP; row++, from += panel.token_bytes) {
            int columns = (int)done + row < tokens ? panel.columns - column : 0;
            low[row] = columns > 0 ? __ldg((const uint16_t *)from) : 0;
            high[row] = columns > 1 ? __ldg((const uint16_t *)(from + panel.column_bytes)) : 0;
        }
#pragma unroll
        for (int row = 0; row < GROUP; row++)
            *(uint32_t *)(group + Format::row_offset(row)) = low[row] | high[row] << 16;
    }
}

/* Starts the copy of `tokens` tokens from the range's `first`. The producers take panels in turn,
 * and the last of them the table too. */
template <class Format, bool HAS_TABLE>
IK_DEVICE void fetch_tile(char *stage, const Task &task, const Tiling &tiling, int producer,
                          int first, int tokens) {
#pragma unroll 1
    for (int input = producer; input < task.input_count; input += tiling.producers) {
        const Panel panel = task.inputs[input];
        char *to = stage + panel.offset;
        if (panel.unit == 16)
            copy_panel<Format, 16>(to, panel, tiling.step_bytes, first, tokens);
        else if (sizeof(typename Format::Element) == 4 || panel.unit >= 4)
            copy_panel<Format, 4>(to, panel, tiling.step_bytes, first, tokens);
        else
            gather_panel<Format>(to, panel, tiling.step_bytes, first, tokens);
    }
    if (!HAS_TABLE || producer != tiling.producers - 1)
        return;
    static_assert(TABLE_BYTES == 16 * WARP);
    const int lane = threadIdx.x % WARP;
    /* The first halves of a step's entries, then the second: reads have no bank conflicts. */
    char *to = stage + tiling.table_offset + 16 * (lane % 2 * STEP + lane / 2);
#pragma unroll 1
    for (int done = 0; done < tokens; done += STEP, to += tiling.step_bytes)
        fragments::copy_async<16>(to,
                                  task.table + (first + done) * (TABLE_BYTES / STEP) + 16 * lane,
                                  done + lane / 2 < tokens);
}

/* One warp adds the slices' sums for WRITE_ROWS tokens of a panel, in order, scales or normalises
 * them and writes them out. A lane takes four columns of every other token. */
constexpr int WRITE_ROWS = 8;

template <class Format>
IK_DEVICE void write_rows(const float *sums, const Task &task, const Tiling &tiling, int output,
                          bool normalizes, int first, int tokens) {
    using Element = typename Format::Element;
    struct alignas(4 * sizeof(Element)) Quad {
        typename Format::Raw halves[2];
    };
    constexpr int ROWS = WRITE_ROWS / 2;
    const Panel panel = task.outputs[output];
    const int row = threadIdx.x % WARP / 16, column = threadIdx.x % 16 * 4;
    if (column >= panel.columns)
        return;
    const int pitch = 2 * tiling.sum_pitch;
    const float *own = sums + row * tiling.sum_pitch + output * SLICE + column;
    float4 totals[ROWS];
    float factors[ROWS];
#pragma unroll
    for (int index = 0; index < ROWS; index++) {
        totals[index] = *(const float4 *)(own + index * pitch);
        factors[index] = task.scale;
    }
#pragma unroll 1
    for (int slice = 1; slice < tiling.slices; slice++) {
        own += tiling.slice_sums;
#pragma unroll
        for (int index = 0; index < ROWS; index++) {
            float4 sum = totals[index], more = *(const float4 *)(own + index * pitch);
            totals[index] =
                make_float4(sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w);
        }
    }
    first += row;
    tokens -= row;
    if (normalizes) {
        float weights[ROWS] = {};
        own = sums + row * tiling.sum_pitch + tiling.columns;
#pragma unroll 1
        for (int slice = 0; slice < tiling.slices; slice++, own += tiling.slice_sums) {
#pragma unroll
            for (int index = 0; index < ROWS; index++)
                weights[index] += own[index * pitch];
        }
        const Panel &kept = task.denominator;
        const bool keeps = output == 0 && column < kept.columns;
        char *to = kept.data + first * kept.token_bytes;
#pragma unroll
        for (int index = 0; index < ROWS; index++, to += 2 * kept.token_bytes) {
            float denominator = fmaf(factors[index], weights[index], task.eps);
            factors[index] = __fdividef(factors[index], denominator);
            if (keeps && 2 * index < tokens)
                *(float *)to = denominator;
        }
    }
    Quad quads[ROWS];
#pragma unroll
    for (int index = 0; index < ROWS; index++) {
        float4 sum = totals[index];
        float factor = factors[index];
        quads[index] = {Format::narrow(factor * sum.x, factor * sum.y),
                        Format::narrow(factor * sum.z, factor * sum.w)};
    }
    char *to = panel.data + first * panel.token_bytes;
    if (panel.unit >= (int)sizeof(Quad)) {
        to += column * sizeof(Element);
#pragma unroll
        for (int index = 0; index < ROWS; index++, to += 2 * panel.token_bytes)
            if (2 * index < tokens)
                *(Quad *)to = quads[index];
        return;
    }
#pragma unroll
    for (int index = 0; index < ROWS; index++, to += 2 * panel.token_bytes) {
        Element elements[4];
        memcpy(elements, &quads[index], sizeof elements);
#pragma unroll
        for (int more = 0; more < 4; more++)
            if (2 * index < tokens && column + more < panel.columns)
                *(Element *)(to + (column + more) * panel.column_bytes) = elements[more];
    }
}

/* The producers share out the rows from the last of them, since the first have more to fetch. */
template <class Format>
IK_DEVICE void write_tile(const float *sums, const Task &task, const Tiling &tiling, int producer,
                          bool normalizes, int first, int tokens) {
    static_assert(MOST_COLUMNS == 2 * SLICE);
    const int has_two = task.output_count - 1;
#pragma unroll 1
    for (int share = tiling.producers - 1 - producer, row;
         (row = (share >> has_two) * WRITE_ROWS) < tokens; share += tiling.producers)
        write_rows<Format>(sums + row * tiling.sum_pitch, task, tiling, share & has_two, normalizes,
                           first + row, tokens - row);
}

#endif
#endif
