/* random.h. A function's first arguments are `out`, the seed, the stream and the counter. */
#include "binding.h"

#define DRAW(function, ...) \
    (use_huge_pages(T(0)),  \
     LAUNCH(c, function, &(ik_random_key){c->at[1].u, c->at[2].u, c->at[3].p}, __VA_ARGS__, T(0)))

FUNCTION(random_bits, "fuupu") {
    return DRAW(ik_random_bits, c->at[4].u);
}

FUNCTION(random_uniform, "fuupu") {
    return DRAW(ik_random_uniform, c->at[4].u);
}

FUNCTION(random_normal, "fuupu") {
    return DRAW(ik_random_normal, c->at[4].u);
}

FUNCTION(random_integers, "fuupllu") {
    return DRAW(ik_random_integers, c->at[4].l, c->at[5].l, c->at[6].u);
}

FUNCTION(random_permutation, "fuuplll") {
    return DRAW(ik_random_permutation, c->at[4].l, c->at[5].l, c->at[6].l);
}

FUNCTION(random_permutation_at, "fuupltv") {
    return DRAW(ik_random_permutation_at, c->at[4].l, T(5));
}

FUNCTION(random_permutation_inverse, "fuupltv") {
    return DRAW(ik_random_permutation_inverse, c->at[4].l, T(5));
}

FUNCTION(random_split_sizes, "l*dm") {
    const argument *a = c->at;
    return none_if(succeeded(ik_random_split_sizes(a[0].l, a[1].p, a[1].count, a[2].p)));
}
