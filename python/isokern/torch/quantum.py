"""A quantum circuit as a torch module."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from .._quantum import check_width, metric_tensor, with_measurement
from .._torch_private import weight_of
from ..errors import InputError
from ..quantum import Circuit
from ._quantum_autograd import cast, evaluate, is_ready, working_dtypes
from ._quantum_derivatives import derivative


class QuantumLayer(torch.nn.Module):
    """Takes inputs[..., n_inputs] to the circuit's measurements, [..., columns].

    The circuit is compiled now: later changes to it do not reach the layer. Its weights are the
    flat parameter `weights`, uniform on [0, 2 pi) unless `init_method` fills it. The layer holds
    no other state, so threads and replicas may share it. With `validate_args=False` a row that is
    not a valid state gives NaN instead of an error, and no call waits for the GPU.
    """

    def __init__(
        self,
        circuit: Circuit,
        init_method: Callable[[Tensor], Tensor] | None = None,
        validate_args: bool = True,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.plan = circuit.plan
        self.n_inputs = circuit.n_inputs
        self.returns_state = circuit.returns_state
        self.validate_args = validate_args
        weights = torch.empty(circuit.n_weights, device=device, dtype=dtype)
        self.weights = torch.nn.Parameter(
            weights.uniform_(0, 2 * math.pi) if init_method is None else init_method(weights)
        )

    def extra_repr(self) -> str:
        return f"qubits={self.plan.qubits}, inputs={self.n_inputs}, weights={len(self.weights)}"

    def forward(self, inputs: Tensor | None = None) -> Tensor:
        weights = weight_of(self, "weights")
        if inputs is None:
            inputs = weights.new_empty(0)
        shape = inputs.shape
        is_matrix = len(shape) == 2 and shape[1] == self.n_inputs
        if is_matrix and not self.returns_state and is_ready(inputs, weights):
            return evaluate(self.plan, inputs, weights, self.validate_args)
        check_width(shape, self.n_inputs)
        if inputs.is_complex():
            raise InputError(f"inputs must be real, not {inputs.dtype}")
        result, working = working_dtypes(inputs, (weights,))
        batch = inputs.shape[:-1]
        rows = inputs if len(batch) == 1 else inputs.reshape(math.prod(batch), self.n_inputs)
        out = evaluate(self.plan, cast(rows, working), cast(weights, working), self.validate_args)
        if len(batch) != 1:
            out = out.reshape(*batch, self.plan.outputs)
        if self.returns_state:
            shape = (2**self.plan.qubits,) * (1 + self.plan.is_noisy)
            return torch.view_as_complex(out.reshape(*batch, *shape, 2))
        return cast(out, result)

    def metric_tensor(self, inputs: Tensor | None = None) -> Tensor:
        """The Fubini-Study metric of the final state by the weights, [..., weights, weights]."""
        weights = weight_of(self, "weights")
        inputs = weights.new_empty(0) if inputs is None else inputs
        check_width(inputs.shape, self.n_inputs)
        batch, working = inputs.shape[:-1], working_dtypes(inputs, (weights,))[1]
        rows = cast(inputs.reshape(math.prod(batch), self.n_inputs), working)
        forward = functools.partial(derivative, validate=self.validate_args)
        plan = with_measurement(self.plan, "state")
        metric: Tensor = metric_tensor(plan, rows, cast(weights, working), forward, torch)
        return metric.reshape(*batch, len(weights), len(weights))
