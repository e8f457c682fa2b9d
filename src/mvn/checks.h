/* Checks on the arguments of the public functions. */
#ifndef IK_MVN_CHECKS_H
#define IK_MVN_CHECKS_H

#include "mvn/batch.h"
#include "runtime/queue.h"

/* Checks a batch of vectors (item_dims 1) or of square matrices (2), whose dtype and d must be
 * those of `first`. An operator checks its first operand against itself before any other. */
ik_status mvn_check_items(const ik_operand *operand, int item_dims, const ik_operand *first);

/* Checks a tensor that must have the dtype of `first` and exactly this shape. */
ik_status mvn_check_input(const ik_operand *operand, const mvn_batch *shape,
                          const ik_operand *first);
ik_status mvn_check_output(const ik_operand *operand, const mvn_batch *shape,
                           const ik_operand *first);

/* Checks the optional gradients of `count` checked inputs. */
ik_status mvn_check_gradients(const ik_operand *gradients, const ik_operand *inputs, int count);

#endif
