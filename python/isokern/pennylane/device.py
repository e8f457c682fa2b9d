"""The PennyLane device `isokern.qubit`."""

from __future__ import annotations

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

from ..errors import InputError
from . import _direct


class UnsupportedError(DeviceError, InputError):  # type: ignore[misc]
    """An error of both libraries' kinds, so that either `except` catches it."""


@qml.transform  # type: ignore[untyped-decorator]
def _refuse_channels(tape: Any) -> Any:
    for op in tape.operations:
        if isinstance(op, qml.operation.Channel | qml.QubitDensityMatrix):
            raise UnsupportedError(f"{op.name} is not supported: isokern.qubit has no mixed states")
    return (tape,), preprocess.null_postprocessing


@qml.transform  # type: ignore[untyped-decorator]
def _split_if_sampled(tape: Any) -> Any:
    """Some of PennyLane's sampling takes one state at a time."""
    if tape.shots and tape.batch_size is not None:
        return qml.transforms.broadcast_expand(tape)
    return (tape,), preprocess.null_postprocessing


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
        pipeline.add_transform(_refuse_channels)
        pipeline.add_transform(preprocess.device_resolve_dynamic_wires, self.wires, False)
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(
            preprocess.validate_measurements,
            analytic_measurements=accepted_analytic_measurement,
            sample_measurements=accepted_sample_measurement,
            name=self.name,
        )
        pipeline.add_transform(_split_if_sampled)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> tuple[Any, ...]:
        try:
            return tuple(self._execute(tape) for tape in circuits)
        except InputError as error:
            raise UnsupportedError(f"{self.name}: {error}") from None

    def _execute(self, tape: Any) -> Any:
        program, columns = _direct.run(tape, self.wires, self._dtype)
        is_single = len(tape.measurements) == 1
        if not tape.shots:
            results = program.results(columns, tape.measurements)
            return results[0] if is_single else tuple(results)
        state = np.asarray(qml.math.toarray(program.state(columns)), np.complex128)
        results = measure_with_samples(
            [one.map_wires(program.numbers) for one in tape.measurements],
            state / np.linalg.norm(state) if tape.batch_size is None else state,
            tape.shots,
            is_state_batched=tape.batch_size is not None,
            rng=self._rng,
        )
        if is_single and tape.shots.has_partitioned_shots:
            return tuple(result[0] for result in results)
        return results[0] if is_single else results
