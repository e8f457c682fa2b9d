"""What a layer makes of a QNode's device and transforms."""

from __future__ import annotations

from typing import Any

import pennylane as qml

from ..errors import InputError

_SIMULATORS = (
    "default.mixed",
    "default.qubit",
    "isokern.mixed",
    "isokern.qubit",
    "lightning.qubit",
    "lightning.gpu",
    "lightning.kokkos",
    "reference.qubit",
)
# These leave the mean of every result as it was, unless noise is added after them.
_NEUTRAL_TRANSFORMS = (
    "broadcast_expand",
    "cancel_inverses",
    "commute_controlled",
    "decompose",
    "defer_measurements",
    "merge_rotations",
    "remove_barrier",
    "split_non_commuting",
)
_NOISE_TRANSFORMS = "add_noise", "insert"


def _name_of(transform: Any) -> str:
    return str(getattr(transform.tape_transform, "__name__", None) or transform.pass_name)


def transforms_to_apply(qnode: Any) -> Any:
    """Those up to the last that adds noise, or None. Refuses what a layer cannot honour."""
    device = qnode.device
    if qnode.interface not in ("auto", "torch"):
        raise InputError(f"the QNode's interface is {qnode.interface!r}, not 'torch' or 'auto'")
    if device.name not in _SIMULATORS:
        raise InputError(f"the QNode's device {device.name} is not a plain simulator")
    if getattr(device, "readout_err", None):
        raise InputError("readout_prob is not supported: give a noise model a meas_map instead")
    transforms = list(qnode.compile_pipeline)
    if hasattr(device, "original_device"):  # a transform was applied to the device
        transforms += list(device.preprocess()[0])
    while transforms and _name_of(transforms[-1]) in _NEUTRAL_TRANSFORMS:
        transforms.pop()
    if transforms and (name := _name_of(transforms[-1])) not in _NOISE_TRANSFORMS:
        raise InputError(f"the QNode has the transform {name}, which this layer cannot apply")
    applied = [one for one in transforms if _name_of(one) != "broadcast_expand"]
    return qml.CompilePipeline(*applied) if applied else None
