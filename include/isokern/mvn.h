/* The multivariate normal: Cholesky factors, log densities, mixtures and their gradients.
 *
 * Densities take `scale_tril`, the lower-triangular L of the covariance L L^T. From a covariance
 * or a precision matrix, get it once with ik_mvn_cholesky, and carry its gradient back with
 * ik_mvn_cholesky_backward.
 *
 * All are batch operators: they queue their work on exec->stream, take scratch from
 * exec->workspace, allocate nothing and never wait. Each `_workspace` query takes the operator's
 * arguments, reads no data, and holds for those shapes and strides and the present thread count.
 * The tensors of a call are all float32 or all float64, with any strides, and d is 1 to
 * IK_MVN_MAX_DIMENSION. An empty batch succeeds.
 *
 * Errors leave the outputs untouched, and their messages name the argument:
 *   IK_ERR_SHAPE     shapes that do not broadcast, or an output of the wrong shape
 *   IK_ERR_DTYPE     another element type, or two different ones
 *   IK_ERR_DEVICE    tensors that are not all on one device
 *   IK_ERR_ARGUMENT  a missing tensor, an unknown form, or too small a workspace
 *
 * The bits of a factor, of a row's density and of a row's own gradients do not depend on the rest
 * of the batch, on what is broadcast, on the strides or on the thread count.
 */
#ifndef ISOKERN_MVN_H
#define ISOKERN_MVN_H

#include <isokern/core.h>

IK_BEGIN_C

enum { IK_MVN_MAX_DIMENSION = 2048 };

/* ---- Factors ---- */

typedef enum ik_mvn_form {
    IK_MVN_COVARIANCE = 0,
    IK_MVN_PRECISION = 1,
    /* These read one triangle alone, the same one as PyTorch, and take the other as its mirror. */
    IK_MVN_COVARIANCE_LOWER = 2,
    IK_MVN_PRECISION_UPPER = 3
} ik_mvn_form;

/* The Cholesky factor of each covariance, or of the inverse of each precision matrix.
 *
 * Shapes: matrix[..., d, d] gives scale_tril[..., d, d], with zeros above the diagonal.
 * Mirrored entries are averaged, and may differ by 1e-6 + 1e-5 sqrt(a_ii a_jj). A matrix that is
 * not finite, symmetric and positive definite gets NaN on its factor's diagonal, and the status
 * word gets the lowest such row-major index into the batch.
 */
IK_API ik_status ik_mvn_cholesky(const ik_exec *exec, ik_mvn_form form, const ik_tensor *matrix,
                                 const ik_tensor *scale_tril);
IK_API ik_status ik_mvn_cholesky_workspace(ik_mvn_form form, const ik_tensor *matrix,
                                           const ik_tensor *scale_tril, size_t *bytes);

/* The symmetric gradient for the matrix that ik_mvn_cholesky turned into `scale_tril`.
 * All three tensors have one shape. */
IK_API ik_status ik_mvn_cholesky_backward(const ik_exec *exec, ik_mvn_form form,
                                          const ik_tensor *scale_tril,
                                          const ik_tensor *grad_scale_tril,
                                          const ik_tensor *grad_matrix);
IK_API ik_status ik_mvn_cholesky_backward_workspace(ik_mvn_form form, const ik_tensor *scale_tril,
                                                    const ik_tensor *grad_scale_tril,
                                                    const ik_tensor *grad_matrix, size_t *bytes);

/* Sets the status word, which is required, to the first matrix of scale_tril[..., d, d] that is
 * not finite and lower triangular with a positive diagonal. Needs no workspace. */
IK_API ik_status ik_mvn_check_scale_tril(const ik_exec *exec, const ik_tensor *scale_tril);

/* ---- Densities ---- */

/* The log density of each row of `value` under N(loc, L L^T).
 *
 * Shapes: value[..., d], loc[..., d] and scale_tril[..., d, d] broadcast to out[...].
 *   Entries above the diagonal are ignored.
 * A row that is infinitely far from its mean gives -infinity. NaN in value - loc, or a factor that
 * is not finite with a positive diagonal, makes only that row NaN, and the status word gets the
 * lowest such row-major index into `out`.
 */
IK_API ik_status ik_mvn_log_prob(const ik_exec *exec, const ik_tensor *value, const ik_tensor *loc,
                                 const ik_tensor *scale_tril, const ik_tensor *out);
IK_API ik_status ik_mvn_log_prob_workspace(const ik_tensor *value, const ik_tensor *loc,
                                           const ik_tensor *scale_tril, const ik_tensor *out,
                                           size_t *bytes);

/* The gradients of sum(grad_out * out). Each has its argument's shape, is summed over the axes
 * along which that was broadcast, and may be NULL. grad_scale_tril is zero above the diagonal. */
IK_API ik_status ik_mvn_log_prob_backward(const ik_exec *exec, const ik_tensor *value,
                                          const ik_tensor *loc, const ik_tensor *scale_tril,
                                          const ik_tensor *grad_out, const ik_tensor *grad_value,
                                          const ik_tensor *grad_loc,
                                          const ik_tensor *grad_scale_tril);
IK_API ik_status ik_mvn_log_prob_backward_workspace(
    const ik_tensor *value, const ik_tensor *loc, const ik_tensor *scale_tril,
    const ik_tensor *grad_out, const ik_tensor *grad_value, const ik_tensor *grad_loc,
    const ik_tensor *grad_scale_tril, size_t *bytes);

/* ---- Mixtures ---- */

/* The log of the sum over k of softmax(logits)[k] N(value; loc[k], L[k] L[k]^T).
 *
 * Shapes: value[..., d], logits[K], loc[K, d] and scale_tril[K, d, d] give out[...], with K >= 1.
 * A logit may be -infinity. Bad values act as in ik_mvn_log_prob. The rows x K table of densities
 * is never stored.
 */
IK_API ik_status ik_mvn_mixture_log_prob(const ik_exec *exec, const ik_tensor *value,
                                         const ik_tensor *logits, const ik_tensor *loc,
                                         const ik_tensor *scale_tril, const ik_tensor *out);
IK_API ik_status ik_mvn_mixture_log_prob_workspace(const ik_tensor *value, const ik_tensor *logits,
                                                   const ik_tensor *loc,
                                                   const ik_tensor *scale_tril,
                                                   const ik_tensor *out, size_t *bytes);

/* The gradients of sum(grad_out * out). Each has its argument's shape, and may be NULL. */
IK_API ik_status ik_mvn_mixture_log_prob_backward(
    const ik_exec *exec, const ik_tensor *value, const ik_tensor *logits, const ik_tensor *loc,
    const ik_tensor *scale_tril, const ik_tensor *grad_out, const ik_tensor *grad_value,
    const ik_tensor *grad_logits, const ik_tensor *grad_loc, const ik_tensor *grad_scale_tril);
IK_API ik_status ik_mvn_mixture_log_prob_backward_workspace(
    const ik_tensor *value, const ik_tensor *logits, const ik_tensor *loc,
    const ik_tensor *scale_tril, const ik_tensor *grad_out, const ik_tensor *grad_value,
    const ik_tensor *grad_logits, const ik_tensor *grad_loc, const ik_tensor *grad_scale_tril,
    size_t *bytes);

IK_END_C
#endif
