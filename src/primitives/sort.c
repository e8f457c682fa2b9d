#include "primitives/sort.h"

#include "runtime/integer.h"

#include <math.h>
#include <string.h>

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

typedef struct entry {
    uint64_t key;
    int32_t number;
} entry;

/* Bits that compare as the values do. */
static uint64_t key_of(double value) {
    uint64_t bits;
    value += 0.0; /* -0 becomes 0 */
    memcpy(&bits, &value, sizeof bits);
    return bits >> 63 ? ~bits : bits | (uint64_t)1 << 63;
}

static void distribute(const entry *from, int64_t count, int shift, entry *to) {
    int32_t next[DIGITS + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        next[(from[i].key >> shift) % DIGITS + 1]++;
    for (int digit = 1; digit < DIGITS; digit++)
        next[digit] += next[digit - 1];
    for (int64_t i = 0; i < count; i++)
        to[next[(from[i].key >> shift) % DIGITS]++] = from[i];
}

/* A radix sort. */
ik_status ik_sort(const double *values, int64_t stride, int64_t count, int32_t *order) {
    ik_pool pool = {0};
    entry *entries;
    IK_TRY(IK_NEW(&pool, entries, 2 * count));
    for (int64_t i = 0; i < count; i++)
        entries[i] = (entry){key_of(values[i * stride]), (int32_t)i};
    for (int shift = 0; shift < 64; shift += 2 * DIGIT_BITS) {
        distribute(entries, count, shift, entries + count);
        distribute(entries + count, count, shift + DIGIT_BITS, entries);
    }
    for (int64_t i = 0; i < count; i++)
        order[i] = entries[i].number;
    return ik_pool_release(&pool, IK_OK);
}

static bool precedes(ik_keyed_row a, ik_keyed_row b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.row < b.row));
}

/* An entry that should end near the place `goal`, from a sample of the range. */
static ik_keyed_row choose_pivot(const ik_keyed_row *entries, int64_t count, int64_t goal,
                                 uint64_t *draw) {
    enum { MOST_SAMPLED = 63, ROWS_PER_SAMPLED = 32 };
    ik_keyed_row sample[MOST_SAMPLED];
    int size = (int)ik_min(MOST_SAMPLED, 1 + count / ROWS_PER_SAMPLED);
    for (int i = 0; i < size; i++) {
        *draw = *draw * 6364136223846793005 + 1442695040888963407;
        ik_keyed_row next = entries[(*draw >> 32) * (uint64_t)count >> 32];
        int place = i;
        for (; place > 0 && precedes(next, sample[place - 1]); place--)
            sample[place] = sample[place - 1];
        sample[place] = next;
    }
    return sample[goal * size / count];
}

/* Quickselect, whose partition has no branches to mispredict. */
static void select_least(ik_keyed_row *entries, int64_t count, int64_t least) {
    uint64_t draw = 1;
    for (int64_t first = 0, end = count; first < least && least < end;) {
        ik_keyed_row pivot = choose_pivot(entries + first, end - first, least - first, &draw);
        int64_t lower = first;
        for (int64_t i = first; i < end; i++) {
            ik_keyed_row next = entries[i];
            entries[i] = entries[lower];
            entries[lower] = next;
            lower += precedes(next, pivot);
        }
        *(lower < least ? &first : &end) = lower;
    }
}

/* By the mean absolute deviation, in which outliers and a rare category count for little. */
static int64_t widest_axis(ik_split_points points, const ik_keyed_row *entries, int64_t count) {
    int64_t step = ik_max(ik_ceil_div(count, points.probed), 1), probed = ik_ceil_div(count, step);
    int64_t widest = 0;
    double most = 0;
    for (int64_t k = 0; points.dims > 1 && k < points.dims; k++) {
        double mean = 0, width = 0, unit = points.units ? points.units[k] : 1;
        for (int64_t i = 0; i < count; i += step)
            mean += points.x[entries[i].row * points.dims + k] / (double)probed;
        for (int64_t i = 0; i < count; i += step)
            width += fabs(points.x[entries[i].row * points.dims + k] - mean) / unit;
        widest = width > most ? k : widest;
        most = fmax(most, width);
    }
    return widest;
}

void ik_split_rows(ik_split_points points, ik_keyed_row *entries, int64_t count, int64_t least) {
    int64_t axis = widest_axis(points, entries, count);
    for (int64_t i = 0; i < count; i++)
        entries[i].key = points.x[entries[i].row * points.dims + axis];
    select_least(entries, count, least);
}
