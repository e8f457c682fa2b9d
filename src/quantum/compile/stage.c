/* Stages: the ops that a GPU thread applies between reading its amplitudes and writing them. */
#include "quantum/compile/plan.h"
#include "quantum/compile/span.h"

enum {
    MOST_PASSED_OVER = 8,
    BANK_BITS = 4 /* shared memory serves this many low bits of a place at once */
};

/* Adds the vector, and says whether the span grew. */
static bool extend(quantum_span *span, uint64_t vector) {
    int rank = span->rank;
    span_include(span, vector, QUANTUM_MAX_BITS);
    return span->rank > rank;
}

int quantum_choose_stage(const quantum_fused *ops, int32_t *numbers, int count) {
    quantum_span flips = {0};
    int taken = 0;
    for (int i = 0; i < count && taken < QUANTUM_HELD_BITS && i - taken <= MOST_PASSED_OVER; i++) {
        int32_t number = numbers[i];
        bool is_free = true;
        for (int k = taken; k < i && is_free; k++)
            is_free = quantum_commute(&ops[numbers[k]].site, &ops[number].site);
        if (!is_free || !extend(&flips, ops[number].site.flip))
            continue;
        memmove(numbers + taken + 1, numbers + taken, (size_t)(i - taken) * sizeof *numbers);
        numbers[taken++] = number;
    }
    return taken;
}

/* Spare flips leave the ops' wires alone where they can, which keeps the ops on their fast path.
 * They are the lowest that will do, so a tile's padding comes last. */
static void choose_flips(quantum_stage *stage, const quantum_op *ops, quantum_span *span) {
    for (int j = 0; j < stage->ops; j++) {
        stage->flips[j] = ops[j].flip;
        extend(span, ops[j].flip);
    }
    for (int bit = 0; span->rank < QUANTUM_HELD_BITS; bit++) {
        uint16_t spare = 1U << bit;
        for (int j = 0; j < stage->ops; j++)
            spare ^= quantum_parity(spare & ops[j].parity) ? ops[j].flip : 0;
        if (extend(span, spare))
            stage->flips[span->rank - 1] = spare;
    }
}

/* The vector for bit `number` of a thread's rank: a place below 2^width, outside the span. Each low
 * bit of the rank toggles its own bit of the bank and no other, which avoids bank conflicts. */
static uint16_t choose_thread_vector(quantum_span *span, int number, int bank_bits, int width) {
    for (int bit = bank_bits - 1; number < bank_bits && bit < width; bit++) {
        uint16_t vector = 1U << number | (bit < bank_bits ? 0 : 1U << bit);
        if (extend(span, vector))
            return vector;
    }
    int bit = 0;
    while (!extend(span, quantum_bit(bit)))
        bit++;
    return 1U << bit;
}

static uint16_t held_mask(const quantum_stage *stage, unsigned parity) {
    static const uint16_t has_bit[QUANTUM_HELD_BITS] = {0xAAAA, 0xCCCC, 0xF0F0, 0xFF00};
    uint16_t mask = 0;
    for (int j = 0; j < QUANTUM_HELD_BITS; j++)
        mask ^= quantum_parity(stage->flips[j] & parity) ? has_bit[j] : 0;
    return mask;
}

void quantum_lay_out_stage(quantum_stage *stage, quantum_op *ops, int bits) {
    static const uint16_t lacks_bit[QUANTUM_HELD_BITS] = {0x5555, 0x3333, 0x0F0F, 0x00FF};
    quantum_span span = {0};
    choose_flips(stage, ops, &span);
    int width = ops[stage->ops - 1].width, busy_bits = quantum_group_bits(width);
    int group_bits = quantum_group_bits(bits), bank_bits = (int)ik_min(group_bits, BANK_BITS);
    for (int i = 0; i < group_bits; i++)
        stage->thread_basis[i] =
            choose_thread_vector(&span, i, bank_bits, i < busy_bits ? width : bits);
    stage->busy = 1U << busy_bits;
    for (int j = 0; j < stage->ops; j++) {
        ops[j].held_parity = held_mask(stage, ops[j].parity) & lacks_bit[j];
        for (int k = 0; k < QUANTUM_MAX_CONTROLS; k++)
            ops[j].held_control[k] = held_mask(stage, ops[j].control[k]);
        for (int i = 0; i < group_bits; i++)
            stage->thread_basis[i] |= quantum_parity(stage->thread_basis[i] & ops[j].parity)
                                      << (QUANTUM_MAX_TILE_BITS + j);
        bool is_uniform = !ops[j].held_parity && !ops[j].controls && bits >= QUANTUM_HELD_BITS;
        stage->descriptors[j] =
            ops[j].first_rotation | QUANTUM_IS_PRESENT | is_uniform * QUANTUM_IS_UNIFORM |
            ops[j].is_per_row * QUANTUM_IS_PER_ROW | ops[j].has_gradient * QUANTUM_HAS_GRADIENT;
    }
}
