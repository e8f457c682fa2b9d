"""The private names of torch in use. None has a public equivalent in 2.11 that is as fast.

Our subclasses of DataLoader and MultivariateNormal also override or set protected members of their
own bases: `_get_iterator`, `_index_sampler`, `_get_checked_instance`, `_validate_args` and
`_unbroadcasted_scale_tril`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack as outside_transforms
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_dispatch_modes
from torch.utils.data import dataloader

__all__ = ["TorchDispatchMode", "outside_dispatch_modes", "outside_transforms"]

SingleProcessIterator = dataloader._SingleProcessDataLoaderIter
MultiProcessIterator = dataloader._MultiProcessingDataLoaderIter
dispatch_mode_count = torch._C._len_torch_dispatch_stack
has_transforms = torch._C._are_functorch_transforms_active
has_storage = torch._C._has_storage
is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
is_transform_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
unwrap_if_dead = torch._C._functorch.unwrap_if_dead

base_of_view = attrgetter("_base")  # None for a tensor that is no view
write_count = attrgetter("_version")
own_parameters = attrgetter("_parameters")
writes_arguments = attrgetter("_schema.is_mutable")  # of an operator


def unbroadcast_factor(normal: torch.distributions.MultivariateNormal) -> torch.Tensor:
    """A function, since torch.compile cannot trace an attrgetter."""
    return normal._unbroadcasted_scale_tril


def weight_of(layer: torch.nn.Module, name: str) -> torch.Tensor:
    """Module.__getattr__ is slow, but a replica's or a parametrised weight is not a parameter."""
    weight = layer._parameters.get(name)
    return getattr(layer, name) if weight is None else weight


def distributions_validate() -> bool:
    """What `Distribution.set_default_validate_args` last set."""
    return torch.distributions.Distribution._validate_args


def is_transformed() -> bool:
    """Inside `torch.func` or forward mode, which cannot see into a kernel."""
    return has_transforms() or forward_ad._current_level >= 0


def quick_apply(function: Any) -> Callable[..., Any]:
    """A Function's `apply` for positional arguments. torch's inspects a signature on each call."""
    direct = super(torch.autograd.Function, function).apply

    def apply(*given: Any) -> Any:
        if has_transforms():
            return function.apply(*given)
        return direct(*[unwrap_if_dead(x) if isinstance(x, torch.Tensor) else x for x in given])

    return apply


@contextmanager
def outer_tangents(saved: Sequence[torch.Tensor | None]) -> Iterator[list[Any]]:
    """For a Function's `jvp`, where torch would drop the tangents of an enclosing `jvp`. Gives the
    saved tensors without their own."""
    with forward_ad._set_fwd_grad_enabled(True):
        yield [one if one is None else forward_ad.unpack_dual(one).primal for one in saved]  # type: ignore[no-untyped-call]


def materialised(tensor: torch.Tensor) -> torch.Tensor:
    """Autograd may pass a tensor that only stands for zeros, or for its negation."""
    return torch.zeros_like(tensor) if tensor._is_zerotensor() else tensor.resolve_neg()


def has_proxy_mode() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def device_types(group: Any) -> set[str]:
    """Those that a process group can send from. Unlike its back end's name, this is always set."""
    return {device.type for device in group._device_types}
