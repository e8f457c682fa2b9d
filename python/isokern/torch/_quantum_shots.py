"""Frequencies of a plan's outcomes in a number of shots, with gradients by parameter shift.

A shift moves one use of a parameter. So the plan is compiled again with an input for each use, and
the shifted copies of all rows run as one batch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .. import _torch_private as private
from .._quantum import CONSTANT, INPUT, WEIGHT, Plan, compile_plan
from ._quantum_derivatives import derivative, gradient

# The derivative at x is the sum of coefficient * f(multiplier * x + shift).
Rule = Sequence[tuple[float, float, float]]
_NEAR, _FAR = (2**0.5 + 1) / 32**0.5, (2**0.5 - 1) / 32**0.5
_ROTATION: Rule = (0.5, 1, math.pi / 2), (-0.5, 1, -math.pi / 2)
_CONTROLLED: Rule = [
    (sign * coefficient, 1, sign * shift)
    for coefficient, shift in ((_NEAR, math.pi / 2), (-_FAR, 3 * math.pi / 2))
    for sign in (1, -1)
]
_LINEAR: Rule = (1, 0, 1), (-1, 0, 0)
# A parameter with no rule, as also amplitudes and Kraus operators, gets its exact gradient.
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("CRX", "CRY", "CRZ"), _CONTROLLED),
    **dict.fromkeys(("BitFlip", "PhaseFlip", "DepolarizingChannel"), _LINEAR),
    **dict.fromkeys(("AmplitudeDamping", "PhaseDamping", "BasisBit", "GlobalPhase"), ()),
}
_MOST_AT_ONCE = 2**24  # numbers in a batch of shifts


Use = tuple[int, float, Rule]  # a parameter's index, its scale and its rule


def _one_input_for_each_use(plan: Plan, first_weight: int) -> tuple[list[Any], list[list[Use]]]:
    """The new instructions, and the uses of the inputs and of the weights, in their order."""
    uses: list[list[Use]] = [[], []]

    def use(source: int, index: int, scale: float = 1, rule: Rule = (), count: int = 1) -> int:
        own = uses[source == WEIGHT]
        own.extend((index + i, scale, rule) for i in range(count))
        return (first_weight if source == WEIGHT else 0) + len(own) - count

    instructions = []
    for kind, *given in plan.instructions:
        if kind == "gate":
            rule = _RULES.get(given[0], _ROTATION)
            given[2] = tuple(
                one if one[0] == CONSTANT else (INPUT, use(one[0], one[1], one[2], rule), 1.0)
                for one in given[2]
            )
        elif kind == "amplitudes":
            given[1] = use(INPUT, given[1], count=given[2] << given[3])
        elif kind == "density_matrix":
            given[1] = use(INPUT, given[1], count=2 * 4 ** len(given[0]))
        elif kind == "varying_kraus":
            given[1:3] = INPUT, use(given[1], given[2], count=2 * 4 ** len(given[0]) * given[3])
        instructions.append((kind, *given))
    return instructions, uses


class _Uses:
    """The uses of the inputs, or of the weights, and the shifts of each."""

    def __init__(self, own: Sequence[Use], first: int, **like: Any) -> None:
        shifts = [(at, *term) for at, use in enumerate(own) for term in use[2]]
        whole = {**like, "dtype": torch.int64}
        self.columns = slice(first, first + len(own))
        self.indices = torch.tensor([use[0] for use in own], **whole)
        self.scales = torch.tensor([use[1] for use in own], **like)
        self.is_exact = torch.tensor([not use[2] for use in own], **like)
        self.has_exact = not all(use[2] for use in own)
        self.shifted = torch.tensor([shift[0] for shift in shifts], **whole)
        self.rules = torch.tensor([shift[1:] for shift in shifts], **like).reshape(-1, 3)
        # Each use's shifts, padded with the one after the last. Unlike a scatter, a gather adds
        # them in one order.
        table = [[len(shifts)] * 4 for _ in own]
        for number, shift in enumerate(shifts):
            table[shift[0]][number % 4] = number
        self.table = torch.tensor(table, **whole).reshape(-1, 4)


@functools.lru_cache(maxsize=64)
def _shiftable(plan: Plan, dtype: Any, device: Any) -> tuple[Plan, Sequence[_Uses]]:
    firsts = 0, len(_one_input_for_each_use(plan, 0)[1][0])
    instructions, uses = _one_input_for_each_use(plan, firsts[1])
    with private.outside_transforms(), torch.inference_mode(False):
        both = [_Uses(*one, dtype=dtype, device=device) for one in zip(uses, firsts, strict=True)]
    return compile_plan(plan.qubits, instructions), both


@dataclass(frozen=True)
class Draw:
    """Each draw takes the next of the seed's streams."""

    shots: int
    seed: int
    streams: Iterator[int]
    validate: bool


@dataclass(frozen=True)
class _Call:
    plan: Plan
    uses: Sequence[_Uses]
    draw: Draw
    stream: int

    def arguments(self, parts: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return torch.cat(list(parts), 1), parts[0].new_empty(0)


def _shifted(call: _Call, parts: Sequence[Tensor], which: int) -> Iterator[tuple[slice, Tensor]]:
    """Some of a part's shifts at a time, with their frequencies [rows, shifts, outcomes]."""
    uses, rows, width = call.uses[which], len(parts[0]), parts[which].shape[1]
    step = max(1, _MOST_AT_ONCE // max(1, rows * max(call.uses[1].columns.stop, call.plan.outputs)))
    for first in range(0, len(uses.shifted), step):
        some = slice(first, first + step)
        is_moved = uses.shifted[some, None] == torch.arange(width, device=uses.shifted.device)
        _, multiplier, shift = uses.rules[some, :, None].unbind(1)
        copies = [part[:, None].expand(-1, len(is_moved), -1) for part in parts]
        factors, offsets = multiplier.where(is_moved, 1), shift.where(is_moved, 0)
        copies[which] = torch.addcmul(offsets, factors, copies[which])
        unchecked = replace(call.draw, validate=False)
        shifted = replace(call, draw=unchecked, stream=next(call.draw.streams))
        found = _frequencies(shifted, *[copy.flatten(0, 1) for copy in copies])
        yield some, found.reshape(rows, len(is_moved), call.plan.outputs)


class _Frequencies(torch.autograd.Function):
    """Takes the uses of the inputs and those of the weights, each for every row."""

    @staticmethod
    def forward(call: _Call, *parts: Tensor) -> Tensor:
        draw = call.draw
        shares = derivative(call.plan, *call.arguments(parts), validate=draw.validate)
        counts = torch.empty_like(shares, dtype=torch.int64)
        _native.quantum_draw(shares, draw.shots, draw.seed, call.stream, None, counts, False)
        return shares.copy_(counts).div_(counts.sum(1, keepdim=True))  # NaN for a bad row

    @staticmethod
    def setup_context(ctx: Any, arguments: Sequence[Any], _: Any) -> None:
        ctx.call = arguments[0]
        ctx.save_for_backward(*arguments[1:])
        ctx.save_for_forward(*arguments[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        call, parts = ctx.call, ctx.saved_tensors
        found: list[Tensor | None] = [None, None]
        for which, uses in enumerate(call.uses):
            if grad is None or not ctx.needs_input_grad[1 + which]:
                continue
            terms = [
                (one * grad[:, None]).sum(2) * uses.rules[some, 0]
                for some, one in _shifted(call, parts, which)
            ]
            total = torch.cat([*terms, grad.new_zeros(len(grad), 1)], 1)[:, uses.table].sum(2)
            if uses.has_exact:
                exact, _ = gradient(call.plan, *call.arguments(parts), grad)
                total = total + exact[:, uses.columns] * uses.is_exact
            found[which] = total
        return None, *found

    @staticmethod
    def jvp(ctx: Any, _: None, *changes: Tensor | None) -> Tensor:
        call = ctx.call
        with private.outer_tangents(ctx.saved_tensors) as parts:
            total: Tensor = parts[0].new_zeros(len(parts[0]), call.plan.outputs)
            for which, (uses, change) in enumerate(zip(call.uses, changes, strict=True)):
                if change is None:
                    continue
                for some, terms in _shifted(call, parts, which):
                    factors = change[:, uses.shifted[some]] * uses.rules[some, 0]
                    total = total + (terms * factors[..., None]).sum(1)
                if uses.has_exact:
                    along = [torch.zeros_like(part) for part in parts]
                    along[which] = change * uses.is_exact
                    point, direction = call.arguments(parts), call.arguments(along)[0]
                    total = total + derivative(call.plan, *point, direction, None)
            return total

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], call: _Call, *parts: Tensor) -> Any:
        stacked = [
            part.expand(info.batch_size, -1, -1) if dim is None else part.movedim(dim, 0)
            for part, dim in zip(parts, dims[1:], strict=True)
        ]
        found = _frequencies(call, *[part.flatten(0, 1) for part in stacked])
        return found.reshape(*stacked[0].shape[:2], call.plan.outputs), 0


_frequencies: Callable[..., Tensor] = private.quick_apply(_Frequencies)


def frequencies(plan: Plan, inputs: Tensor, weights: Tensor, draw: Draw, stream: int) -> Tensor:
    """[rows, outcomes], for a plan that measures probabilities."""
    shiftable, uses = _shiftable(plan, inputs.dtype, inputs.device)
    by_row = inputs[:, uses[0].indices] * uses[0].scales
    shared = (weights.flatten()[uses[1].indices] * uses[1].scales).expand(len(inputs), -1)
    return _frequencies(_Call(shiftable, uses, draw, stream), by_row, shared)


def outcomes(shares: Tensor, shots: int, seed: int, stream: int) -> Tensor:
    """[rows, shots], from probabilities, on their device. They are -1 in a bad row."""
    found = shares.new_empty(len(shares), shots, dtype=torch.int64)
    _native.quantum_draw(shares.detach(), shots, seed, stream, found, None, False)
    return found
