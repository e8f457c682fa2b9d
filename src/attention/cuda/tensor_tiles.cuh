/* The tensor-core scan's shared memory: tiles of tokens on their way in, and sums on their way out.
 *
 * A stage holds a tile, step by step. A step is the panels of y, then of z, then the tokens' table
 * entries if there are any, then the panels of x. After the stages come two buffers of sums, each
 * [slice][token][column], where the column past the block's own holds the denominator.
 */
#ifndef IK_ATTENTION_CUDA_TENSOR_TILES_CUH
#define IK_ATTENTION_CUDA_TENSOR_TILES_CUH

#include "attention/cuda/common.cuh"

constexpr int SLICE = fragments::PANEL_COLUMNS; /* rows of the state that one warp holds */
constexpr int TABLE_BYTES = STEP * TOKEN_FIELDS * sizeof(float);

/* How a launch shares out its work. Nothing here shows in the bits. */
struct Tiling {
    int slices, column_warps, slice_warps; /* a slice's warps include the one for the ones */
    int columns, column_blocks;
    int tokens, stages;
    int first_mover, movers; /* the threads that fetch tiles and write outputs */
    int z_offset, table_offset, x_offset, step_bytes, stage_bytes;
    int sum_pitch, slice_sums, buffer_sums; /* in floats */
};

/* A block's columns of one tensor, from its piece's first token. */
struct Stream {
    char *data;
    int64_t token_bytes, column_bytes;
    int columns, panels, offset;
    int alignment; /* that every row's start has, up to 16 bytes; 0 if the columns have gaps */
};

/* What a block looks up while it runs. It lies in shared memory, to spare registers. */
struct Task {
    attention_piece piece;
    Stream inputs[3], out, denominator;
    const char *table;
    float scale;
    int scan, input_count, first_column, tokens;
    bool has_work;
};

IK_DEVICE Stream stream_of(const attention_rows &rows, const attention_piece &piece, int size,
                           int first, int columns, int offset) {
    int64_t at = attention_row(&rows, &piece, piece.from) + first * rows.column;
    Stream stream = {(char *)rows.data + at * size,
                     rows.token * size,
                     rows.column * size,
                     columns,
                     (columns + SLICE - 1) / SLICE,
                     offset};
    unsigned bits = (unsigned)(uintptr_t)stream.data | (unsigned)stream.token_bytes | 16;
    stream.alignment = rows.column == 1 ? bits & -bits : 0;
    return stream;
}

IK_DEVICE void describe_task(Task &task, const attention_pass &job, const Tiling &tiling,
                             int size) {
    ScanBlock block = find_scan_block(job, tiling.column_blocks);
    const attention_scan &scan = *block.scan;
    const attention_piece &piece = task.piece = block.piece;
    int first = task.first_column = block.column_block * tiling.columns;
    int columns = min(tiling.columns, scan.z.width - first);
    task.has_work = block.has_work;
    task.scan = (int)(block.scan - job.scans);
    task.tokens = (int)(piece.to - piece.from);
    task.input_count = scan.out.data ? 3 : 2;
    task.inputs[0] = stream_of(scan.y, piece, size, 0, scan.y.width, 0);
    task.inputs[1] = stream_of(scan.z, piece, size, first, columns, tiling.z_offset);
    task.inputs[2] = stream_of(scan.x, piece, size, 0, scan.x.width, tiling.x_offset);
    task.out = stream_of(scan.out, piece, size, first, columns, 0);
    task.denominator =
        stream_of(job.denominator, piece, sizeof(float), 0, job.denominator.data && first == 0, 0);
    task.table = (const char *)job.problem.table +
                 attention_table_row(&job.problem, &piece, piece.from) * sizeof(float);
    task.scale = (float)attention_poisoned(&job.problem, scan.scale);
}

#if __CUDA_ARCH__ >= 800

/* 16 bytes of a panel from `count` elements that are unaligned or apart, then zeros. */
template <class Element>
IK_DEVICE void gather(char *to, const char *from, const Stream &stream, int count) {
    constexpr int PER_WORD = 4 / sizeof(Element);
    if (PER_WORD == 1 || stream.alignment >= 4) {
#pragma unroll
        for (int word = 0; word < 4; word++) {
            int own = max(0, min(PER_WORD, count - word * PER_WORD));
            const char *at = own ? from + word * PER_WORD * stream.column_bytes : stream.data;
            fragments::copy_4_async(to + 4 * word, at, own * sizeof(Element));
        }
        return;
    }
    uint32_t words[4] = {};
#pragma unroll
    for (int index = 0; index < 8; index++, from += stream.column_bytes)
        words[index / 2] |= (index < count ? (uint32_t) * (const uint16_t *)from : 0)
                            << index % 2 * 16;
    *(uint4 *)to = make_uint4(words[0], words[1], words[2], words[3]);
}

/* Starts the copy of `tokens` tokens, from the piece's `first`, and pads them to whole steps and
 * panels with zeros. */
template <class Format, bool HAS_TABLE>
IK_DEVICE void fetch_tile(char *stage, const Task &task, const Tiling &tiling, int first,
                          int tokens) {
    using Element = typename Format::Element;
    constexpr int PER_COPY = 16 / sizeof(Element), COPIES = SLICE / PER_COPY;
    const unsigned mover = threadIdx.x - tiling.first_mover, copy = mover % COPIES;
    const unsigned rows = (tokens + STEP - 1) / STEP * STEP,
                   pass = (unsigned)tiling.movers / COPIES;
#pragma unroll 1
    for (int input = 0; input < task.input_count; input++) {
        const Stream stream = task.inputs[input];
        const char *row_start = stream.data + (first + mover / COPIES) * stream.token_bytes +
                                copy * PER_COPY * stream.column_bytes;
#pragma unroll 1
        for (unsigned row = mover / COPIES; row < rows;
             row += pass, row_start += pass * stream.token_bytes) {
            char *to = stage + stream.offset + row / STEP * tiling.step_bytes +
                       Format::row_offset(row % STEP) + 16 * copy;
            const char *from = row_start;
            int left = row < (unsigned)tokens ? stream.columns - (int)copy * PER_COPY : 0;
#pragma unroll 1
            for (int panel = 0; panel < stream.panels; panel++) {
                int count = max(0, min(PER_COPY, left));
                if (stream.alignment == 16)
                    fragments::copy_16_async(to, count ? from : stream.data,
                                             count * sizeof(Element));
                else
                    gather<Element>(to, from, stream, count);
                to += Format::PANEL_BYTES;
                from += SLICE * stream.column_bytes;
                left -= SLICE;
            }
        }
    }
    constexpr int ENTRY_BYTES = TABLE_BYTES / STEP;
#pragma unroll 1
    for (unsigned byte = 16 * mover; HAS_TABLE && byte < rows * ENTRY_BYTES;
         byte += 16 * tiling.movers) {
        bool exists = byte < (unsigned)tokens * ENTRY_BYTES;
        fragments::copy_16_async(stage + tiling.table_offset +
                                     byte / TABLE_BYTES * tiling.step_bytes + byte % TABLE_BYTES,
                                 task.table + (exists ? first * ENTRY_BYTES + byte : 0),
                                 exists ? 16 : 0);
    }
}

/* A mover's place in writing outputs: four columns, of every `pass`-th row from its first. */
struct Writer {
    int column, row, pass;
};

IK_DEVICE Writer writer_of(const Tiling &tiling) {
    unsigned mover = threadIdx.x - tiling.first_mover, per_row = tiling.columns / 4;
    Writer writer = {(int)(mover % per_row * 4), (int)(mover / per_row),
                     (int)(tiling.movers / per_row)};
    if (writer.row >= writer.pass)
        writer.row = tiling.tokens;
    return writer;
}

/* Adds the slices' sums in order, scales or normalises them, and writes them out. */
template <class Format>
IK_DEVICE void write_tile(const float *sums, const Task &task, const Tiling &tiling, Writer writer,
                          bool normalizes, float eps, int first, int tokens) {
    using Element = typename Format::Element;
    struct alignas(4 * sizeof(Element)) Quad {
        typename Format::Raw halves[2];
    };
    const Stream out = task.out;
    const float scale = task.scale;
    const int count = out.columns - writer.column;
    const bool is_whole = count >= 4 && out.alignment >= (int)sizeof(Quad);
    char *to = out.data + (first + writer.row) * out.token_bytes + writer.column * out.column_bytes;
#pragma unroll 1
    for (int row = writer.row; row < tokens;
         row += writer.pass, to += writer.pass * out.token_bytes) {
        const float *own = sums + row * tiling.sum_pitch;
        float4 sum = *(const float4 *)(own + writer.column);
        float factor = scale, weight = normalizes ? own[tiling.columns] : 0;
#pragma unroll 1
        for (int slice = 1; slice < tiling.slices; slice++) {
            own += tiling.slice_sums;
            float4 more = *(const float4 *)(own + writer.column);
            sum = make_float4(sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w);
            weight += normalizes ? own[tiling.columns] : 0;
        }
        if (normalizes) {
            float denominator = fmaf(scale, weight, eps);
            factor /= denominator;
            if (writer.column == 0 && task.denominator.columns)
                *(float *)(task.denominator.data + (first + row) * task.denominator.token_bytes) =
                    denominator;
        }
        Quad quad = {Format::narrow(factor * sum.x, factor * sum.y),
                     Format::narrow(factor * sum.z, factor * sum.w)};
        if (is_whole) {
            *(Quad *)to = quad;
            continue;
        }
        Element elements[4];
        memcpy(elements, &quad, sizeof quad);
#pragma unroll
        for (int index = 0; index < 4; index++)
            if (index < count)
                *(Element *)(to + index * out.column_bytes) = elements[index];
    }
}

#endif
#endif
