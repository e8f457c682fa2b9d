#include "mvn/checks.h"

#include "runtime/tensor.h"

#include <isokern/mvn.h>
#include <string.h>

static ik_status check_dtype(const ik_operand *operand, const ik_operand *first) {
    IK_TRY(ik_tensor_check(operand->name, operand->tensor, IK_ANY_NDIM, IK_REAL_DTYPES));
    if (operand->tensor->dtype != first->tensor->dtype)
        return IK_FAIL(IK_ERR_DTYPE, "%s is %s but %s is %s: convert one of them", operand->name,
                       ik_dtype_name(operand->tensor->dtype), first->name,
                       ik_dtype_name(first->tensor->dtype));
    return IK_OK;
}

ik_status mvn_check_items(const ik_operand *operand, int item_dims, const ik_operand *first) {
    IK_TRY(check_dtype(operand, first));
    const ik_tensor *tensor = operand->tensor;
    int last = tensor->ndim - 1;
    if (tensor->ndim < item_dims || tensor->shape[last] != tensor->shape[tensor->ndim - item_dims])
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must be %s", operand->name,
                       ik_shape_name(tensor).text, item_dims == 1 ? "[..., d]" : "[..., d, d]");
    int64_t d = tensor->shape[last];
    if (d != first->tensor->shape[first->tensor->ndim - 1])
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s and %s has shape %s: their last sizes differ",
                       operand->name, ik_shape_name(tensor).text, first->name,
                       ik_shape_name(first->tensor).text);
    if (d < 1 || d > IK_MVN_MAX_DIMENSION)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but its last size must be 1 to %d",
                       operand->name, ik_shape_name(tensor).text, IK_MVN_MAX_DIMENSION);
    return IK_OK;
}

ik_status mvn_check_input(const ik_operand *operand, const mvn_batch *shape,
                          const ik_operand *first) {
    IK_TRY(check_dtype(operand, first));
    ik_tensor wanted = {.ndim = shape->axes};
    size_t bytes = (size_t)shape->axes * sizeof *shape->length;
    memcpy(wanted.shape, shape->length, bytes);
    if (operand->tensor->ndim != wanted.ndim ||
        memcmp(operand->tensor->shape, wanted.shape, bytes) != 0)
        return IK_FAIL(IK_ERR_SHAPE, "%s has shape %s, but must have shape %s", operand->name,
                       ik_shape_name(operand->tensor).text, ik_shape_name(&wanted).text);
    return IK_OK;
}

ik_status mvn_check_output(const ik_operand *operand, const mvn_batch *shape,
                           const ik_operand *first) {
    IK_TRY(mvn_check_input(operand, shape, first));
    return ik_tensor_check_output(operand->name, operand->tensor, IK_ANY_NDIM, IK_REAL_DTYPES);
}

ik_status mvn_check_gradients(const ik_operand *gradients, const ik_operand *inputs, int count) {
    for (int input = 0; input < count; input++) {
        mvn_batch shape = mvn_batch_of(inputs[input].tensor, 0);
        if (gradients[input].tensor)
            IK_TRY(mvn_check_output(&gradients[input], &shape, &inputs[0]));
    }
    return IK_OK;
}
