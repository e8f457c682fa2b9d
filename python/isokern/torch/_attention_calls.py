"""From the arguments of attention's torch functions to the operator that serves them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _attention
from .._torch_private import is_transformed
from ..errors import InputError
from ._attention_autograd import attend
from ._attention_operators import Options, pool_step, run
from ._operators import is_direct, needs_graph

_LAYOUTS = {3: "[B, H, size]", 4: "[B, T, H, size]"}


def operands(layout: str, ndim: int, lowers: bool, *given: Tensor) -> Sequence[Tensor]:
    """q, k and v. Under autocast they take its dtype if `lowers`, and else their widest."""
    for tensor in given:
        if not isinstance(tensor, Tensor) or tensor.ndim != ndim:
            _check_tensors("qkv", given, are_optional=False)
            _attention.check_axes(layout, ndim, *given)
    kind = "cuda" if given[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind) or not all(one.is_floating_point() for one in given):
        return given
    dtype = widest(given)
    if lowers and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(kind)
    return [tensor.to(dtype) for tensor in given]


def widest(tensors: Sequence[Tensor]) -> torch.dtype:
    q, k, v = tensors
    return torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)


def _check_tensors(names: Sequence[str], values: Sequence[Any], are_optional: bool) -> None:
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, Tensor) and not (value is None and are_optional):
            raise InputError(f"{name} is a {type(value).__name__}, but must be a torch tensor")


def results_of(
    given: Sequence[Any], options: Options, ndim: int, lowers: bool, may_step: bool = False
) -> Sequence[Tensor]:
    q, k, v = given[:3]
    if is_direct(given) and k is not None and v is not None and q.ndim == k.ndim == v.ndim == ndim:
        return run(given, options, may_step and q.shape[1] == 1)
    layout = "[N, H, L, size]" if options.heads_first else _LAYOUTS[ndim]
    tensors = [*operands(layout, ndim, lowers, q, k, v), *given[3:]]
    names = ("log_decay", "cu_seqlens", "initial_state", "initial_state", "beta")
    _check_tensors(names, given[3:], are_optional=True)
    if ndim == 4 or not (needs_graph(*tensors) or is_transformed()):
        return attend(tensors, options)
    # The step's kernel has no gradients, so training takes a sequence of one token.
    for index in (0, 1, 2, 3, 7):
        if tensors[index] is not None and tensors[index].ndim >= 2:
            tensors[index] = tensors[index][:, None]
    out, *rest = attend(tensors, options)
    return [out[:, 0], *rest]


def _step_in_pool(given: Sequence[Any], indices: Tensor, options: Options) -> Tensor:
    q, k, v = operands(_LAYOUTS[3], 3, True, *given[:3])
    log_decay, _, pool, _, beta = given[3:]
    if options.normalize:
        raise InputError("state_indices does not go with normalize")
    _check_tensors(("state", "state_indices"), (pool, indices), are_optional=False)
    _check_tensors(("log_decay", "beta"), (log_decay, beta), are_optional=True)
    if needs_graph(q, k, v, log_decay, beta, pool) or is_transformed():
        raise InputError("a step with state_indices has no gradients: use torch.no_grad()")
    settings = (options.scale, options.normalize_qk, options.validate)
    out: Tensor = pool_step(q, k, v, log_decay, beta, pool, indices, *settings)
    return out


def call(
    qkv: Sequence[Tensor],
    ndim: int,
    scale: float | None,
    log_decay: Tensor | None,
    initial_state: Any,
    wants_state: bool,
    normalize: bool = False,
    eps: float = 0.0,
    cu_seqlens: Tensor | None = None,
    validate: bool = False,
    lowers: bool = True,
    beta: Tensor | None = None,
    normalize_qk: bool = False,
    state_indices: Tensor | None = None,
    may_step: bool = False,
) -> tuple[Tensor, Any]:
    """A whole sequence, or one step if q, k and v have no axis of tokens. With `may_step`, a
    sequence of one token takes the step's kernel too, where torch need not see the call."""
    q, k, v = qkv
    state, normalizer = _attention.split_state(initial_state, normalize)
    has_no_values = (
        log_decay is None and cu_seqlens is None and beta is None and state_indices is None
    )
    validate = not has_no_values and bool(validate) and not torch.compiler.is_compiling()
    if type(scale) is not float:
        if not isinstance(q, Tensor) or q.ndim != ndim:
            operands(_LAYOUTS[ndim], ndim, lowers, q, k, v)  # which raises
        scale = _attention.default_scale(scale, q)
    options = Options(
        scale, float(eps), bool(normalize), False, bool(wants_state), validate, bool(normalize_qk)
    )
    given = (q, k, v, log_decay, cu_seqlens, state, normalizer, beta)
    if state_indices is not None:
        return _step_in_pool(given, state_indices, options), state
    results = results_of(given, options, ndim, lowers, may_step and cu_seqlens is None)
    if not wants_state:
        return results[0], None
    return results[0], (results[-2], results[-1]) if normalize else results[-1]
