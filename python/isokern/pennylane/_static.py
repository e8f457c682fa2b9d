"""For `static=True`: the function runs once, and only the torch calls for its angles repeat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch_private import TorchDispatchMode, outside_transforms, writes_arguments
from ..errors import InputError
from ._batch import BatchTracker, MixesRows
from ._batch_rules import map_leaves, tensors_of
from ._circuit import Circuit, run_function

_READS = frozenset(
    """__array__ __bool__ __complex__ __contains__ __float__ __index__ __int__ allclose equal item
    numpy tolist""".split()  # noqa: SIM905
)


def valid_state(shape: Sequence[int], like: Tensor) -> Tensor:
    """(1, 0, 0, ...), which is a valid state in every embedding."""
    state = torch.zeros(shape, dtype=like.dtype, device=like.device)
    if shape:
        state[..., :1] = 1
    return state


class _ReplayCheck(TorchFunctionMode):
    """Refuses what a replay would silently hold fixed, or differentiate wrongly."""

    def __init__(self) -> None:
        super().__init__()
        self.varying: dict[int, Tensor] = {}

    def varies(self, tensor: Tensor) -> bool:
        return tensor.requires_grad or id(tensor) in self.varying

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not any(map(self.varies, tensors_of((args, *kwargs.values())))):
            return func(*args, **kwargs)
        if func.__name__ in _READS:
            raise InputError(f"it reads a tensor's value, through {func.__name__}")
        result = func(*args, **kwargs)
        for tensor in tensors_of(result):
            if not torch.is_grad_enabled():
                raise InputError("it turns gradients off, or has a custom autograd function")
            self.varying[id(tensor)] = tensor
        return result


class _Step(NamedTuple):
    operator: Any
    arguments: Any  # (args, kwargs)
    results: list[Tensor]  # later steps refer to them by id


class _Log(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[_Step] = []

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise InputError("it draws random numbers")
        if func is torch.ops.aten.lift_fresh.default:  # a literal, which may be changed in place
            self.steps.append(_Step(torch.clone, ((args[0].clone(),), {}), [args[0]]))
            return args[0]
        result = func(*args, **(kwargs or {}))
        self.steps.append(_Step(func, (args, kwargs or {}), tensors_of(result)))
        return result

    def steps_that_compute(self, *tensors: Tensor) -> list[_Step]:
        wanted, kept = set(map(id, tensors)), []
        for step in reversed(self.steps):
            writes = step.operator is not torch.clone and writes_arguments(step.operator)
            if writes or not wanted.isdisjoint(map(id, step.results)):
                args, kwargs = step.arguments
                wanted.update(map(id, tensors_of((args, *kwargs.values()))))
                kept.append(step)
        return kept[::-1]


class StaticCircuit:
    """For one width, dtype and device, and for either batches or single rows."""

    def __init__(self, qnode: Any, arguments: Mapping[str, Tensor]) -> None:
        """The inputs come first among the arguments."""
        inputs, *weights = arguments.values()
        self.is_batch = inputs.ndim > 1
        shapes = [(1, inputs.shape[1]) if self.is_batch else inputs.shape]
        shapes += [weight.shape for weight in weights]
        try:
            with (
                outside_transforms(),
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(inputs.device.type, enabled=False),
            ):
                tensors = map(valid_state, shapes, arguments.values())
                self.arguments = [tensor.requires_grad_() for tensor in tensors]
                self._record(qnode, dict(zip(arguments, self.arguments, strict=True)))
        except MixesRows:
            raise
        except Exception as error:
            raise InputError(f"the QNode cannot run with static=True: {error}") from error

    def _record(self, qnode: Any, arguments: Mapping[str, Tensor]) -> None:
        tracker, guard, log = (
            BatchTracker(self.arguments[0], self.arguments[1:]),
            _ReplayCheck(),
            _Log(),
        )
        with guard, log:
            self.circuit = circuit = run_function(qnode, arguments, tracker)
        if tracker.reads_values_by:
            raise InputError(f"it reads the inputs' values, through {tracker.reads_values_by}")
        data = [
            one.obs.data
            for tape in circuit.tapes
            for one in tape.measurements
            if one.obs is not None
        ]
        if any(map(guard.varies, tensors_of(data))):
            raise InputError("an observable is trained")
        self.steps = log.steps_that_compute(circuit.inputs, circuit.weights)

    def _replay(self, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        now = dict(zip(map(id, self.arguments), arguments, strict=True))
        for step in self.steps:
            args, kwargs = map_leaves(lambda leaf: now.get(id(leaf), leaf), step.arguments)
            results = tensors_of(step.operator(*args, **kwargs))
            now.update(zip(map(id, step.results), results, strict=True))
        inputs, weights = self.circuit.inputs, self.circuit.weights
        return now.get(id(inputs), inputs), now.get(id(weights), weights)

    def with_arguments(self, inputs: Tensor, weights: Sequence[Tensor]) -> Circuit:
        weights = [weight.contiguous() for weight in weights]
        if self.circuit.inputs is self.arguments[0]:
            _, shared = self._replay(inputs[:1] if self.steps else inputs, *weights)
        elif not self.is_batch:
            inputs, shared = self._replay(inputs.contiguous(), *weights)
        else:
            axes: Any = (0, None)
            for_each_row = torch.vmap(lambda row: self._replay(row, *weights), out_dims=axes)
            inputs, shared = for_each_row(inputs.contiguous()[:, None])
            inputs = inputs[:, 0]
        return replace(self.circuit, inputs=inputs, weights=shared)
