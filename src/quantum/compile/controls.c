/* A controlled rotation as rotations with no control, which is all that a density matrix takes.
 *
 * The projector on the controls is the product of (1 - Z_c) / 2. So a rotation about Y or Z splits
 * into one for each set of controls, on the wire whose parity includes theirs. */
#include "quantum/compile/plan.h"

#include <math.h>

/* By the factor, or if that is constant by half an angle of factor.scale. */
static quantum_rotation rotation_by(uint64_t flip, uint64_t parity, quantum_factor factor,
                                    int axis) {
    quantum_rotation rotation = {.site = {flip, parity, .is_diagonal = axis == QUANTUM_Z}};
    factor.axis = (uint8_t)axis;
    if (factor.source != IK_QUANTUM_CONSTANT)
        rotation.factor = factor;
    else
        rotation.constant[0] = cos(factor.scale), rotation.constant[axis] = sin(factor.scale);
    return rotation;
}

static quantum_rotation *split(const quantum_site *site, quantum_factor factor, int axis,
                               quantum_rotation *out) {
    int sets = site->control[1] ? 4 : 2;
    for (int set = 0; factor.scale != 0 && set < sets; set++) {
        quantum_factor part = factor;
        part.scale /= quantum_parity(set) ? -sets : sets;
        *out++ =
            rotation_by(site->flip, site->parity ^ quantum_combine(site->control, set), part, axis);
    }
    return out;
}

int quantum_remove_controls(const quantum_rotation *rotation,
                            quantum_rotation parts[QUANTUM_MOST_PARTS]) {
    const quantum_site *site = &rotation->site;
    quantum_rotation *out = parts;
    const double *q = rotation->constant;
    if (rotation->factor.axis == QUANTUM_X) {
        *out++ =
            rotation_by(site->flip, site->parity, (quantum_factor){.scale = M_PI / 4}, QUANTUM_Z);
        out = split(site, rotation->factor, QUANTUM_Y, out);
        *out++ =
            rotation_by(site->flip, site->parity, (quantum_factor){.scale = -M_PI / 4}, QUANTUM_Z);
    } else if (rotation->factor.axis) {
        out = split(site, rotation->factor, rotation->factor.axis, out);
    } else { /* by Euler's angles */
        double sum = atan2(q[3], q[0]), difference = site->is_diagonal ? sum : atan2(-q[1], q[2]);
        double tilt = atan2(hypot(q[1], q[2]), hypot(q[0], q[3]));
        out = split(site, (quantum_factor){.scale = (sum - difference) / 2}, QUANTUM_Z, out);
        out = split(site, (quantum_factor){.scale = tilt}, QUANTUM_Y, out);
        out = split(site, (quantum_factor){.scale = (sum + difference) / 2}, QUANTUM_Z, out);
    }
    return (int)(out - parts);
}
