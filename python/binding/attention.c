/* attention.h. The eight input tensors come by position, and all else by name. */
#include "binding.h"

typedef struct request {
    ik_attention_inputs in;
    ik_attention_outputs out;
    ik_attention_gradients grad;
    int32_t is_step;
} request;

/* clang-format off */
#define F(name, path) NAMED_FIELD(request, #name, path)
static const field fields[] = {
    F(scale, in.scale), F(eps, in.eps), F(normalize, in.normalize), F(heads_first, in.heads_first),
    F(normalize_qk, in.normalize_qk), F(state_indices, in.state_indices), F(is_step, is_step),
    F(out, out.out), F(denominator, out.denominator), F(ends, out.ends),
    F(final_state, out.final.matrix), F(final_normalizer, out.final.normalizer),
    F(grad_out, grad.out), F(grad_q, grad.q), F(grad_k, grad.k), F(grad_v, grad.v),
    F(grad_final_state, grad.final.matrix), F(grad_final_normalizer, grad.final.normalizer),
    F(grad_state, grad.initial.matrix), F(grad_normalizer, grad.initial.normalizer),
    F(grad_log_decay, grad.log_decay), F(grad_beta, grad.beta), {0}};
/* clang-format on */

static bool read_request(call *c, request *r) {
    *r = (request){{sizeof r->in, T(0), T(1), T(2), T(3), T(4), {T(5), T(6)}, .beta = T(7)},
                   {sizeof r->out},
                   {sizeof r->grad}};
    return read_keywords(c, fields, r);
}

/* One step, if asked or if q has no axis of tokens. */
FUNCTION(attention_forward, "ttttttttv") {
    request r;
    if (!read_request(c, &r))
        return NULL;
    use_huge_pages(r.out.out);
    if (!r.in.state_indices)
        use_huge_pages(r.out.final.matrix);
    if (r.is_step || (r.in.q && r.in.q->ndim == 3))
        return LAUNCH(c, ik_attention_step, &r.in, &r.out);
    return RUN_BATCH(c, ik_attention_forward, ik_attention_forward_workspace, &r.in, &r.out);
}

FUNCTION(attention_backward, "tttttttt") {
    request r;
    if (!read_request(c, &r))
        return NULL;
    use_huge_pages(r.grad.q);
    use_huge_pages(r.grad.k);
    use_huge_pages(r.grad.v);
    return RUN_BATCH(c, ik_attention_backward, ik_attention_backward_workspace, &r.in, &r.out,
                     &r.grad);
}
