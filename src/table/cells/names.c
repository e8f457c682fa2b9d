/* Finding columns by name. */
#include "runtime/pool.h"
#include "table/cells/cells.h"

#include <stdlib.h>

typedef struct placed_name {
    ik_span text;
    int64_t place;
} placed_name;

static int compare_names(const void *a, const void *b, void *folding) {
    return ik_compare_folded(((const placed_name *)a)->text, ((const placed_name *)b)->text,
                             *(ik_folding *)folding);
}

static int64_t find_sorted(const placed_name *sorted, int64_t count, ik_span name,
                           ik_folding folding) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (ik_compare_folded(sorted[middle].text, name, folding) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    int matches = 0;
    for (int64_t i = low; i < count && i < low + 2; i++)
        matches += ik_compare_folded(sorted[i].text, name, folding) == 0;
    return matches == 1 ? sorted[low].place : matches ? IK_NAME_AMBIGUOUS : IK_NAME_ABSENT;
}

ik_status ik_names_match(const char *const *wanted, int64_t wanted_count, const char *const *header,
                         int64_t header_count, int64_t *places) {
    if (wanted_count < 0 || header_count < 0 || (wanted_count && (!wanted || !places)) ||
        (header_count && !header))
        return IK_FAIL(IK_ERR_ARGUMENT, "wanted, header or places is NULL, or a count is negative");
    ik_pool pool = {0};
    placed_name *sorted;
    bool *taken;
    IK_TRY(IK_NEW(&pool, sorted, header_count));
    if (IK_NEW(&pool, taken, header_count) != IK_OK)
        return ik_pool_release(&pool, IK_ERR_MEMORY);
    for (int64_t i = 0; i < header_count; i++) {
        sorted[i] = (placed_name){ik_trim(header[i]), i};
        taken[i] = false;
    }
    for (ik_folding folding = IK_FOLD_CODING; folding <= IK_FOLD_NAME; folding++) {
        qsort_r(sorted, (size_t)header_count, sizeof *sorted, compare_names, &folding);
        for (int64_t i = 0; i < wanted_count; i++) {
            if (folding != IK_FOLD_CODING && places[i] != IK_NAME_ABSENT)
                continue;
            places[i] = find_sorted(sorted, header_count, ik_trim(wanted[i]), folding);
            /* With inputs t and T, a file's one t must not serve as both. */
            if (places[i] >= 0 && taken[places[i]] && folding != IK_FOLD_CODING)
                places[i] = IK_NAME_ABSENT;
            if (places[i] >= 0)
                taken[places[i]] = true;
        }
    }
    return ik_pool_release(&pool, IK_OK);
}
