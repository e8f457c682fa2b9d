"""The PennyLane devices `isokern.qubit` and `isokern.mixed`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.devices import Device, ExecutionConfig, preprocess
from pennylane.devices.default_qubit import (
    accepted_analytic_measurement,
    accepted_sample_measurement,
)
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.devices.qubit.sampling import measure_with_samples
from pennylane.exceptions import DeviceError
from pennylane.measurements import ClassicalShadowMP, ShadowExpvalMP

from .._tensors import is_torch
from ..errors import InputError
from ..quantum import sample
from . import _direct
from ._lowering import NOISE, is_mixed, lower
from ._program import Program
from ._sampling import Sampling, add_terms, bits_of, from_samples, lower_sampled, next_seed


class UnsupportedError(DeviceError, InputError):  # type: ignore[misc]
    """An error of both libraries' kinds, so that either `except` catches it."""


@qml.transform  # type: ignore[untyped-decorator]
def _refuse_noise(tape: Any) -> Any:
    for op in tape.operations:
        if isinstance(op, NOISE):
            raise UnsupportedError(f"{op.name} is not supported: use the device isokern.mixed")
    return (tape,), preprocess.null_postprocessing


def _has_shadows(tape: Any) -> bool:
    return any(isinstance(one, ClassicalShadowMP | ShadowExpvalMP) for one in tape.measurements)


@qml.transform  # type: ignore[untyped-decorator]
def _split_for_shadows(tape: Any) -> Any:
    """PennyLane takes them of one state at a time."""
    if tape.batch_size is not None and _has_shadows(tape):
        return qml.transforms.broadcast_expand(tape)
    return (tape,), preprocess.null_postprocessing


def _draw(shares: Any, shots: int, seed: int, stream: int) -> np.ndarray:
    """On the probabilities' own device."""
    if is_torch(shares) and shares.is_cuda:
        from ..torch._quantum_shots import outcomes

        drawn: np.ndarray = outcomes(shares, shots, seed, stream).cpu().numpy()
        if (drawn >= 0).all():  # else the call below names the cause
            return drawn
    return sample(qml.math.toarray(shares), shots, seed, stream)


def _from_bits(sampling: Sampling, bits: Sequence[np.ndarray]) -> list[Any]:
    return [
        add_terms(terms, [from_samples(t, bits[t.group], sampling.wires[t.group]) for t in terms])
        for terms in sampling.terms
    ]


@simulator_tracking
@single_tape_support
class QubitDevice(Device):  # type: ignore[misc]
    """A state-vector device for the torch and autograd interfaces.

    A circuit runs where its torch parameters are, or else on the CPU. `seed` is for the shots, as
    in default.qubit. `c_dtype` is complex128 or complex64.
    """

    def __init__(
        self, wires: Any = None, shots: Any = None, seed: Any = "global", c_dtype: Any = complex
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        if np.dtype(c_dtype) not in (np.complex64, np.complex128):
            raise UnsupportedError(f"c_dtype must be complex64 or complex128, not {c_dtype}")
        self._dtype = str(np.finfo(c_dtype).dtype)
        is_global = isinstance(seed, str) and seed == "global"
        self._rng = np.random.default_rng(np.random.randint(10**7) if is_global else seed)

    @property
    def name(self) -> str:
        return "isokern.qubit"

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        # To PennyLane it is backpropagation; within it, the circuit takes the adjoint method.
        method = "best" if execution_config is None else execution_config.gradient_method
        return method in ("best", "backprop", "adjoint") and not (circuit and circuit.shots)

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.mcm_config.mcm_method not in (None, "deferred"):
            raise UnsupportedError(f"mcm_method={config.mcm_config.mcm_method!r} is not supported")
        is_ours = self.supports_derivatives(config, circuit)
        return replace(
            config,
            gradient_method="backprop" if is_ours else config.gradient_method,
            use_device_gradient=is_ours,
            use_device_jacobian_product=False,
            grad_on_execution=False,
            mcm_config=replace(config.mcm_config, mcm_method="deferred"),
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        pipeline = qml.CompilePipeline()
        pipeline.add_transform(qml.defer_measurements, allow_postselect=False)
        if not is_mixed(self):
            pipeline.add_transform(_refuse_noise)
        pipeline.add_transform(preprocess.device_resolve_dynamic_wires, self.wires, False)
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(
            preprocess.validate_measurements,
            analytic_measurements=accepted_analytic_measurement,
            sample_measurements=accepted_sample_measurement,
            name=self.name,
        )
        pipeline.add_transform(_split_for_shadows)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        try:
            return tuple(self._execute(tape) for tape in circuits)
        except InputError as error:
            raise UnsupportedError(f"{self.name}: {error}") from None

    def _execute(self, tape: Any) -> Any:
        values, device = _direct.Values(), _direct.torch_device_of(tape)

        def run(program: Program) -> Any:
            return _direct.run(program.plan, values, tape.batch_size, self._dtype, device)

        rows = 0 if tape.batch_size is None else ...
        if not tape.shots:
            program = lower(tape, self, values)
            copies = [program.results(run(program)[rows], tape.measurements)]
        elif _has_shadows(tape) and not is_mixed(self):
            program = lower(tape, self, values)
            copies = self._take_shadows(tape, program, run(program)[rows])
        else:
            sampling, seed = lower_sampled(tape, self, values), next_seed(self)
            bits = [
                bits_of(_draw(run(program), tape.shots.total_shots, seed, group)[rows], wires)
                for group, (program, wires) in enumerate(zip(*sampling[:2], strict=True))
            ]
            copies = [
                _from_bits(sampling, [one[..., first:end, :] for one in bits])
                for first, end in tape.shots.bins()
            ]
        results = tuple(one[0] if len(tape.measurements) == 1 else tuple(one) for one in copies)
        return results if tape.shots.has_partitioned_shots else results[0]

    def _take_shadows(self, tape: Any, program: Program, columns: Any) -> Any:
        state = np.asarray(qml.math.toarray(program.state(columns)), np.complex128)
        measurements = [one.map_wires(program.numbers) for one in tape.measurements]
        state /= np.linalg.norm(state)
        results = measure_with_samples(measurements, state, tape.shots, rng=self._rng)
        return results if tape.shots.has_partitioned_shots else [results]


class MixedDevice(QubitDevice):
    """The same for density matrices, with PennyLane's channels."""

    @property
    def name(self) -> str:
        return "isokern.mixed"
