"""A stand-in for `qml.qnn.TorchLayer` that holds no state vector."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from types import MappingProxyType
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from .._torch_private import own_parameters, weight_of, write_count
from ..errors import InputError
from ..torch._quantum_autograd import cast, working_dtypes
from ._batch import BatchTracker, MixesRows
from ._circuit import Circuit, run_function
from ._pickling import ByValue
from ._settings import transforms_to_apply
from ._static import StaticCircuit, valid_state


def _check_signature(qnode: Any, input_name: str, weight_names: Iterable[str]) -> None:
    parameters = inspect.signature(qnode.func).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if input_name not in parameters:
        raise TypeError(f"the QNode must have an argument with name {input_name}, for the data")
    if input_name in weight_names:
        raise InputError(f"{input_name} is the data, so it does not belong in weight_shapes")
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        raise TypeError("the QNode cannot have a variable number of positional arguments")
    unmatched = sorted({input_name, *weight_names} ^ set(parameters))
    if unmatched and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise InputError(f"weight_shapes and the QNode's arguments differ in {unmatched}")


def _initial_weight(name: str, shape: tuple[int, ...], init_method: Any) -> Tensor:
    method = init_method[name] if isinstance(init_method, Mapping) else init_method
    if isinstance(method, Tensor):
        if method.shape != shape:
            raise InputError(f"the tensor for {name} has shape {list(method.shape)}, not {shape}")
        return method
    empty = torch.empty(shape or (1,), device="cpu")  # where PennyLane draws them
    filled: Tensor = (
        torch.nn.init.uniform_(empty, b=2 * math.pi) if method is None else method(empty)
    )
    return (filled if shape else filled[0]).to(torch.get_default_device())


class _Weights(MutableMapping[str, Tensor]):
    """As in PennyLane, a tensor assigned here is used instead of the parameter, which stays."""

    def __init__(self, layer: TorchLayer) -> None:
        self._layer = layer

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._layer._weight_names:
            raise KeyError(name)
        assigned = self._layer._assigned.get(name)
        return weight_of(self._layer, name) if assigned is None else assigned

    def __setitem__(self, name: str, weight: Tensor) -> None:
        layer = self._layer
        if name not in layer._weight_names:
            layer._weight_names += (name,)
        assigned = {**layer._assigned, name: weight}  # replicas share the old one
        if weight is own_parameters(layer).get(name):
            del assigned[name]
        layer._assigned = assigned

    def __delitem__(self, name: str) -> None:
        self[name]
        self._layer._weight_names = tuple(one for one in self if one != name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layer._weight_names)

    def __len__(self) -> int:
        return len(self._layer._weight_names)

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[str, Tensor]:
        return dict(self)


class TorchLayer(qml.qnn.TorchLayer, torch.nn.Module):  # type: ignore[misc]
    """A QNode as a torch module, with the arguments, parameters and shapes of PennyLane's.

    The QNode's function runs on every call, or with `static=True` once, until `retrace()`. Each row
    of `inputs` is one sample: `inputs[i]` in the function is feature i, and whatever would mix the
    rows of a batch is refused. With `validate_args=False` a row that is not a valid state gives NaN
    instead of an error, and no call waits for the GPU.
    """

    static = False
    _assigned: Mapping[str, Tensor] = MappingProxyType({})

    def __init__(
        self,
        qnode: Any,
        weight_shapes: Mapping[str, Any],
        init_method: Callable[[Tensor], Tensor] | Mapping[str, Any] | None = None,
        validate_args: bool = True,
        static: bool = False,
    ) -> None:
        # PennyLane's class is a base only so that its tools, such as qml.specs, know this one.
        torch.nn.Module.__init__(self)
        self._input_arg: str = self.input_arg  # fixed now, whatever the class is set to later
        _check_signature(qnode, self.input_arg, weight_shapes)
        transforms_to_apply(qnode)
        self.validate_args = validate_args
        self.static = static
        self._weight_names = tuple(weight_shapes)
        self._static_circuits: dict[Any, StaticCircuit] = {}  # replicas share it
        for name, size in weight_shapes.items():
            shape = tuple(size) if isinstance(size, Iterable) else () if size == 1 else (size,)
            weight = _initial_weight(name, shape, init_method)
            self.register_parameter(name, torch.nn.Parameter(weight))
        self.qnode = qnode

    @staticmethod
    def set_input_argument(input_name: str = "inputs") -> None:
        """Name the QNode's argument for the data, in the layers made from now on."""
        TorchLayer._input_arg = input_name

    @property
    def qnode_weights(self) -> MutableMapping[str, Tensor]:
        """The tensors that the function gets, by name. They may be assigned."""
        return _Weights(self)

    @qnode_weights.setter
    def qnode_weights(self, weights: Mapping[str, Tensor]) -> None:
        given = dict(weights)
        self._weight_names = ()
        self.qnode_weights.update(given)

    def __getattr__(self, name: str) -> Any:
        """Forwards to the QNode's attributes, as qml.draw and qml.specs expect."""
        try:
            return torch.nn.Module.__getattr__(self, name)
        except AttributeError:
            if name.startswith("__") or not hasattr(self.__dict__.get("qnode"), name):
                raise
            return getattr(self.qnode, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Sets an attribute of the QNode on the QNode."""
        qnode = self.__dict__.get("qnode")
        is_own = qnode is None or name in self.__dict__ or name in own_parameters(self)
        if not is_own and name in vars(qnode) and not isinstance(value, Tensor):
            setattr(qnode, name, value)
        else:
            torch.nn.Module.__setattr__(self, name, value)

    def retrace(self) -> None:
        """With `static=True`, run the function again on the next call."""
        self._static_circuits.clear()

    def extra_repr(self) -> str:
        return f"func={getattr(self.qnode.func, '__name__', self.qnode.func)}"

    def __repr__(self) -> str:
        return f"<Quantum Torch Layer: {self.extra_repr()}>"

    __str__ = __repr__

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_static_circuits": {}, "qnode": ByValue(self.qnode)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(self.qnode, ByValue):  # a shallow copy
            self.qnode = self.qnode.qnode

    def forward(self, inputs: Tensor) -> Tensor:
        run = self._evaluate_qnode
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(inputs)

    def _evaluate_qnode(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor):
            raise InputError(f"inputs must be a torch tensor, not {type(inputs).__name__}")
        transforms_to_apply(self.qnode)
        assigned = self._assigned
        weights = [
            assigned[name].to(inputs.device) if name in assigned else weight_of(self, name)
            for name in self._weight_names
        ]
        dtype, working = working_dtypes(inputs, weights)
        weights = [cast(weight, working) for weight in weights]
        rows = cast(inputs, dtype if dtype.is_complex else working)
        if rows.ndim < 2:
            out = self._result_of_row(*self._circuit_of_row(rows, weights))
            return cast(out, dtype) if isinstance(out, Tensor) else out

        batch, width = inputs.shape[:-1], inputs.shape[-1]
        count = math.prod(batch)
        if len(batch) > 1:
            rows = rows.reshape(count, width)
        if count == 0:  # the result's shape is known only after a run
            rows = torch.cat([rows, valid_state((1, width), rows)])
        out, axis = self._run_batch(rows, weights)
        if not isinstance(out, Tensor):  # counts
            return out
        if len(batch) > 1 or count == 0:
            out = torch.unflatten(out.narrow(axis, 0, count), axis, batch)
        return cast(out, dtype)

    def _circuit(self, tracker: BatchTracker, weights: list[Tensor]) -> Circuit:
        inputs = tracker.inputs
        arguments = {self.input_arg: inputs, **dict(zip(self._weight_names, weights, strict=True))}
        if not self.static:
            return run_function(self.qnode, arguments, tracker)
        shapes = [weight.shape for weight in weights]
        key = (
            self.qnode,
            self.qnode.shots,
            inputs.ndim,
            inputs.shape[-1:],
            inputs.dtype,
            inputs.device,
            *shapes,
        )
        if (circuit := self._static_circuits.get(key)) is None:
            circuit = self._static_circuits[key] = StaticCircuit(self.qnode, arguments)
        return circuit.with_arguments(inputs, weights)

    def _circuit_of_row(self, row: Tensor, weights: list[Tensor]) -> tuple[Circuit, bool]:
        """As PennyLane runs it, or else as a batch of one, which `inputs[:, i]` needs."""
        try:
            return self._circuit(BatchTracker(row.clone(), weights), weights), False
        except (IndexError, RuntimeError, ValueError) as error:
            try:
                return self._circuit(BatchTracker(row.reshape(1, -1), weights), weights), True
            except (IndexError, RuntimeError, ValueError):
                raise error from None

    def _result_of_row(self, circuit: Circuit, is_batch: bool) -> Tensor:
        out = circuit.evaluate(is_batch, self.validate_args)
        return out.select(circuit.rows_axis(), 0) if is_batch and isinstance(out, Tensor) else out

    def _run_batch(self, rows: Tensor, weights: list[Tensor]) -> tuple[Tensor, int]:
        """The result, and its axis for the rows."""
        tracker = BatchTracker(rows, weights)
        version = 0 if rows.is_inference() else write_count(rows)
        try:
            circuit = self._circuit(tracker, weights)
        except Exception as error:  # a real error is raised again when the rows run singly
            if self.static or isinstance(error, MixesRows):
                raise
            together, reason = None, f"on a batch it raised {error!r}"
        else:
            together = circuit.evaluate(True, self.validate_args)
            if tracker.reads_values_by is None:
                return together, circuit.rows_axis()
        if tracker.reads_values_by is not None:
            reason = f"it reads its inputs' values, through {tracker.reads_values_by}"
        if not rows.is_inference() and write_count(rows) != version:
            raise InputError(f"the QNode must not change its inputs in place, as {reason}")

        out, axis = self._run_rows(rows, weights)
        # Values that left torch cannot be tracked, so compare the batch with the single rows.
        if isinstance(together, Tensor) and not _agree(together, out):
            is_random = not _agree(self._run_rows(rows, weights)[0], out)
            if not is_random:
                raise MixesRows(f"what follows {tracker.reads_values_by}()")
        warnings.warn(f"the QNode runs row by row, which is slow, because {reason}", stacklevel=2)
        return out, axis

    def _run_rows(self, rows: Tensor, weights: list[Tensor]) -> tuple[Tensor, int]:
        outs = []
        for number, row in enumerate(rows):
            try:
                circuit, _ = self._circuit_of_row(row, weights)
                if circuit.inputs.shape[0] > 1:
                    raise InputError(f"an angle has {len(circuit.inputs)} values for one row")
                outs.append(self._result_of_row(circuit, circuit.has_rows))
            except (IndexError, RuntimeError, ValueError) as error:
                cause = str(error).replace("inputs row 0", "it")
                raise InputError(
                    f"the QNode failed on row {number} of inputs, of width {len(row)}: {cause}"
                ) from error
        axis = circuit.rows_axis()
        stacked: Any = torch.stack(outs, axis) if isinstance(outs[0], Tensor) else outs
        return stacked, axis


def _agree(a: Tensor, b: Tensor) -> bool:
    return a.numel() == b.numel() and torch.allclose(a.flatten(), b.flatten(), 1e-4, 1e-5, True)
