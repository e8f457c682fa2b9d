"""A stand-in for `qml.qnn.TorchLayer` that traces its QNode once and holds no state vector."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .._quantum import Plan
from ..errors import InputError
from ..torch._quantum_autograd import cast, evaluate, is_ready, weight_of, working_dtypes
from . import _direct
from ._lowering import recording_lock
from ._recorder import FeatureIndexing, Untraceable
from ._surroundings import Surroundings
from ._trace import Shape, Trace, build_tape, trace

_SIMULATORS = (
    "default.qubit",
    "isokern.qubit",
    "lightning.qubit",
    "lightning.gpu",
    "lightning.kokkos",
    "reference.qubit",
)
# Without noise or shots, these leave every result as it was.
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


def _check_qnode(qnode: Any, input_name: str, weight_names: Iterable[str]) -> None:
    parameters = inspect.signature(qnode.func).parameters
    kinds = {parameter.kind for parameter in parameters.values()}
    if input_name not in parameters:
        raise TypeError(f"the QNode must have an argument with name {input_name}, for the data")
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        raise TypeError("the QNode cannot have a variable number of positional arguments")
    if input_name in weight_names:
        raise InputError(f"{input_name} is the data, so it does not belong in weight_shapes")
    unmatched = sorted({input_name, *weight_names} ^ set(parameters))
    if unmatched and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise InputError(f"weight_shapes and the QNode's arguments differ in {unmatched}")
    if qnode.interface not in ("auto", "torch"):
        raise InputError(f"the QNode's interface is {qnode.interface!r}, not 'torch' or 'auto'")
    if qnode.device.name not in _SIMULATORS:
        raise InputError(
            f"the QNode's device {qnode.device.name} is not a plain state-vector simulator"
        )
    if qnode.shots:
        raise InputError(
            f"the QNode has shots={qnode.shots.total_shots}, but this layer is exact: remove the "
            "shots, or use qml.qnn.TorchLayer with the device isokern.qubit"
        )
    for transform in qnode.compile_pipeline:
        name = getattr(transform.tape_transform, "__name__", None) or transform.pass_name
        if name not in _NEUTRAL_TRANSFORMS:
            raise InputError(f"the QNode has the transform {name}, which this layer cannot apply")


def _initial_weight(name: str, shape: tuple[int, ...], init_method: Any) -> Tensor:
    method = init_method[name] if isinstance(init_method, Mapping) else init_method
    if isinstance(method, Tensor):
        if method.shape != shape:
            raise InputError(f"the tensor for {name} has shape {list(method.shape)}, not {shape}")
        return method
    empty = torch.empty(shape or (1,), device="cpu")  # where PennyLane draws them
    filled: Tensor = empty.uniform_(0, 2 * math.pi) if method is None else method(empty)
    return (filled if shape else filled[0]).to(torch.get_default_device())


def _arrange(shape: Shape, results: Sequence[Tensor]) -> Tensor:
    """PennyLane's layout, with the rows first: a list side by side, a tuple along a new axis."""

    def side_by_side(part: Shape) -> Tensor:
        if isinstance(part, int):
            result = results[part]
            return result.reshape(result.shape[0], math.prod(result.shape[1:]))
        return torch.cat([side_by_side(item) for item in part], dim=1)

    if isinstance(shape, int):
        return results[shape]
    if _is_stacked(shape):
        return torch.stack([side_by_side(part) for part in shape], dim=1)
    return side_by_side(shape)


def _is_stacked(shape: Shape) -> bool:
    return isinstance(shape, tuple) and len(shape) > 1


def _probe(shape: Sequence[int], like: Tensor) -> Tensor:
    """(1, 0, 0, ...), which is a valid state in both embeddings."""
    probe = torch.zeros(shape, dtype=like.dtype, device=like.device)
    if shape:
        probe[..., :1] = 1
    return probe.requires_grad_()


@dataclass
class _Method:
    """How to run one width, dtype and device: by a trace, or else row by row."""

    trace: Trace | None
    surroundings: Surroundings
    slow_because: str | None
    is_plain: bool = False  # the plan's columns are the result as they stand
    direct_plan: Plan | None = None  # if, besides, it takes the layer's tensors as they stand


class TorchLayer(torch.nn.Module):
    """A QNode as a torch module, with the arguments, parameters and shapes of PennyLane's.

    Each row of `inputs` is one sample, and `inputs[i]` in the QNode is feature i. The first call
    for a width, dtype and device traces the QNode. One whose structure depends on its data is run
    anew each time, with a warning. With `validate_args=False` a row that is not a valid state gives
    NaN instead of an error, and no call waits for the GPU.
    """

    _input_arg = "inputs"

    def __init__(
        self,
        qnode: Any,
        weight_shapes: Mapping[str, Any],
        init_method: Callable[[Tensor], Tensor] | Mapping[str, Any] | None = None,
        validate_args: bool = True,
    ) -> None:
        super().__init__()
        self.input_arg = self._input_arg
        _check_qnode(qnode, self.input_arg, weight_shapes)
        self.qnode = qnode
        self.validate_args = validate_args
        self._weight_names = tuple(weight_shapes)
        self._methods: dict[Any, _Method] = {}  # replicas share it
        for name, size in weight_shapes.items():
            shape = tuple(size) if isinstance(size, Iterable) else () if size == 1 else (size,)
            weight = _initial_weight(name, shape, init_method)
            self.register_parameter(name, torch.nn.Parameter(weight))

    @staticmethod
    def set_input_argument(input_name: str = "inputs") -> None:
        """Name the QNode's argument for the data, in the layers made from now on."""
        TorchLayer._input_arg = input_name

    @property
    def qnode_weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._weight_names}

    def __getattr__(self, name: str) -> Any:
        """The QNode's attributes show through, as qml.draw and qml.specs expect."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or not hasattr(self.__dict__.get("qnode"), name):
                raise
            return getattr(self.qnode, name)

    def retrace(self) -> None:
        """Forget the traces, after a change to something that the QNode reads unseen."""
        self._methods.clear()

    def extra_repr(self) -> str:
        return f"func={getattr(self.qnode.func, '__name__', self.qnode.func)}"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_methods": {}, "qnode": _ByValue(self.qnode)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if isinstance(self.qnode, _ByValue):
            self.qnode = self.qnode.qnode

    def forward(self, inputs: Tensor) -> Tensor:
        run = self._evaluate
        if torch.compiler.is_compiling():
            run = torch.compiler.disable(run)  # type: ignore[no-untyped-call]
        return run(inputs)

    def _evaluate(self, inputs: Tensor) -> Tensor:
        if not isinstance(inputs, Tensor):
            raise InputError(f"inputs must be a torch tensor, not {type(inputs).__name__}")
        weights = [weight_of(self, name) for name in self._weight_names]
        if plan := self._direct_plan(inputs, weights):
            return evaluate(plan, inputs, weights[0], self.validate_args)
        dtype, working = working_dtypes(inputs, weights)
        given = dtype if dtype.is_complex else working
        weights = [cast(weight, working) for weight in weights]
        batch, features = inputs.shape[:-1], inputs.shape[-1:]
        rows = cast(inputs, given)
        if len(batch) != 1:
            rows = rows.reshape(math.prod(batch), math.prod(features))

        key = (features, given, inputs.device, *[weight.shape for weight in weights])
        method = self._methods.get(key)
        is_new = method is None or method.surroundings.have_changed()
        if method is None or is_new:
            method = self._choose_method(features, rows, weights, working)
        out, shape = self._run(method, features, rows, weights, working)
        if is_new:
            self._methods[key] = method
            if method.slow_because is not None:
                how = "row by row" if method.trace is None else "anew on each call"
                message = f"the QNode runs {how}, which is slow, because {method.slow_because}"
                warnings.warn(message, stacklevel=2)
        if len(batch) != 1:
            out = out.reshape((*batch, *out.shape[1:]))
        return cast(out.movedim(len(batch), 0) if _is_stacked(shape) else out, dtype)

    def _direct_plan(self, inputs: Tensor, weights: Sequence[Tensor]) -> Plan | None:
        """The plan, if nothing needs converting, replaying or tracing again."""
        shape = inputs.shape
        if len(shape) != 2 or len(weights) != 1:
            return None
        weight = weights[0]
        method = self._methods.get(((shape[1],), inputs.dtype, inputs.device, weight.shape))
        if method is None or method.direct_plan is None or method.surroundings.have_changed():
            return None
        return method.direct_plan if is_ready(inputs, weight) and weight.is_contiguous() else None

    def _trace(self, shape: Sequence[int], like: Tensor, weights: Sequence[Tensor]) -> Trace:
        named = dict(zip(self._weight_names, weights, strict=True))
        return trace(self.qnode, self.input_arg, _probe(shape, like), named)

    def _choose_method(
        self, features: Sequence[int], rows: Tensor, weights: Sequence[Tensor], working: Any
    ) -> _Method:
        """Trace with a row as a vector, or failing that as a batch of one."""
        _check_qnode(self.qnode, self.input_arg, self._weight_names)
        reason = ""
        with recording_lock, temporarily_clear_interpreter_stack(), torch.inference_mode(False):
            for shape in (features, (1, *features)):
                try:
                    probes = [_probe(weight.shape, weight) for weight in weights]
                    found = self._trace(shape, rows, probes)
                    found.operands(_probe((2, rows.shape[1]), rows), probes, working)
                except Untraceable as error:
                    reason = str(error)
                    break
                except Exception as error:  # a real fault comes up again, row by row
                    reason = reason or f"tracing it raised {error!r}"
                    continue
                program = found.program
                is_plain = program.state_start is None and found.shape == list(
                    range(len(program.readings))
                )
                around = Surroundings(
                    self.qnode.func, found.fixed, bool(found.outside or found.fixed)
                )
                direct = program.plan if is_plain and found.passes_arguments_on() else None
                return _Method(found, around, found.weight_dependence, is_plain, direct)
        return _Method(None, Surroundings(None), reason)

    def _run(
        self,
        method: _Method,
        features: Sequence[int],
        rows: Tensor,
        weights: Sequence[Tensor],
        working: Any,
    ) -> tuple[Tensor, Shape]:
        found = method.trace
        if found is not None and found.weight_dependence is not None:
            try:
                found = self._trace(found.row_shape, rows, weights)
            except Untraceable:
                found = None
        if found is None:
            return self._run_rows(features, rows, weights, working)
        columns = evaluate(
            found.program.plan, *found.operands(rows, weights, working), self.validate_args
        )
        if method.is_plain and found is method.trace:
            return columns, found.shape
        return _arrange(found.shape, found.program.results(columns)), found.shape

    def _run_rows(
        self, features: Sequence[int], rows: Tensor, weights: Sequence[Tensor], working: Any
    ) -> tuple[Tensor, Shape]:
        if rows.shape[0] == 0:
            out, shape = self._run_rows(
                features, _probe((1, rows.shape[1]), rows), weights, working
            )
            return out[:0], shape
        outs = []
        for number, row in enumerate(rows):
            try:
                out, shape = self._run_row(row.reshape(features), weights, working)
            except ValueError as error:
                cause = str(error).replace("inputs row 0", "it")
                raise InputError(
                    f"the QNode failed on row {number} of inputs, of width {row.numel()}: {cause}"
                ) from error
            outs.append(out)
        return torch.cat(outs), shape

    def _run_row(
        self, row: Tensor, weights: Sequence[Tensor], working: Any
    ) -> tuple[Tensor, Shape]:
        first_error: Exception | None = None
        for inputs in (row.clone(), row[None].clone()):
            arguments = {
                name: w.clone() for name, w in zip(self._weight_names, weights, strict=True)
            }
            try:
                with FeatureIndexing(inputs):
                    tape, shape = build_tape(self.qnode.func, {self.input_arg: inputs, **arguments})
                if tape.batch_size not in (None, 1):
                    raise InputError(f"an angle has {tape.batch_size} values for one row")
            except (IndexError, RuntimeError, ValueError) as error:
                first_error = first_error or error
                continue
            dtype = str(working).removeprefix("torch.")
            program, columns = _direct.run(tape, self.qnode.device.wires, dtype, row.device)
            return _arrange(shape, program.results(columns.reshape(1, -1))), shape
        raise InputError(str(first_error)) from first_error


class _ByValue:
    """Pickles a QNode with its function's code, as pickle alone cannot. A copy shares it."""

    def __init__(self, qnode: Any) -> None:
        self.qnode = qnode

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return cloudpickle.loads, (cloudpickle.dumps(self.qnode),)

    def __deepcopy__(self, _: Any) -> Any:
        return self.qnode
