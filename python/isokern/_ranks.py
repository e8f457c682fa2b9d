"""ik_ranks over a torch.distributed process group."""

from __future__ import annotations

import ctypes
import importlib
import itertools
import os
from collections.abc import Callable
from ctypes import POINTER, c_int, c_int32, c_int64, c_void_p
from typing import Any

from ._native import Sized, call_interruptibly, free_torch_cache
from ._settings import devices
from .errors import InputError

_AllGather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_int64))


class Ranks(Sized):
    _fields_ = (
        ("rank", c_int32),
        ("count", c_int32),
        ("all_gather", _AllGather),
        ("user", c_void_p),
    )


class Engine:
    """Exchanges host memory, by way of the current GPU if the group has NCCL alone."""

    def __init__(self, group: Any) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.dist: Any = importlib.import_module("torch.distributed")
        if not isinstance(group, self.dist.ProcessGroup):
            raise InputError(
                f"process_group is {group!r}: pass a group that this rank is in, such as "
                "torch.distributed.group.WORLD"
            )
        self.group = group
        # A group made with no back end has no name for it, but knows its devices.
        on_gpu = {device.type for device in group._device_types} == {"cuda"}
        self.device = f"cuda:{self.torch.cuda.current_device()}" if on_gpu else "cpu"
        self.failure: BaseException | None = None
        self.ranks = Ranks(rank=group.rank(), count=group.size(), all_gather=_AllGather(self._call))

    def _call(self, user: int, address: int, offsets: Any) -> int:
        try:
            self._all_gather(address, offsets[: self.ranks.count + 1])
        except BaseException as failure:
            self.failure = failure
        return self.failure is not None

    def _all_gather(self, address: int, offsets: list[int]) -> None:
        memory = (ctypes.c_uint8 * offsets[-1]).from_address(address)
        whole = self.torch.frombuffer(memory, dtype=self.torch.uint8)
        parts = [whole[first:end] for first, end in itertools.pairwise(offsets)]
        senders = [rank for rank, part in enumerate(parts) if len(part)]
        if len(senders) == 1:
            sent = whole.to(self.device)
            self.dist.broadcast(sent, self.dist.get_global_rank(self.group, senders[0]), self.group)
            whole.copy_(sent)
            return
        own, longest = parts[self.ranks.rank], max(map(len, parts))
        padded = whole.new_zeros(longest, device=self.device)
        padded[: len(own)] = own
        gathered = padded.new_empty(len(parts) * longest)
        self.dist.all_gather_into_tensor(gathered, padded, self.group)
        for part, received in zip(parts, gathered.cpu().split(longest), strict=True):
            part.copy_(received[: len(part)])

    def check_in(self, problem: str | None) -> None:
        """Raise if another rank had a problem in the Python before a shared call."""
        problems: list[str | None] = [None] * self.ranks.count
        self.dist.all_gather_object(problems, problem, self.group)
        for rank, reported in enumerate(problems):
            if problem is None and reported is not None:
                raise OSError(f"rank {rank} stopped: {reported}")


class SharedCall:
    """A C call that a process group shares, or with None a plain one.

    Prepare the call inside `with`, so that no rank waits for one that has raised.
    """

    def __init__(self, process_group: Any) -> None:
        self.engine = None if process_group is None else Engine(process_group)

    def __enter__(self) -> SharedCall:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self.engine and (error is None or isinstance(error, Exception)):
            self.engine.check_in(None if error is None else str(error))

    def devices(self, named: Any, data: Any) -> Any:
        """Ranks that name none take their own GPU, where all would take the first."""
        if named is not None or not self.engine or getattr(data, "is_cuda", False):
            return named
        gpus = devices()[1:]
        if self.engine.device != "cpu":
            return [self.engine.device]
        return [gpus[int(os.environ.get("LOCAL_RANK", 0)) % len(gpus)]] if gpus else None

    def run(self, function: Callable[..., int], options: Sized, *arguments: Any) -> None:
        options.ranks = ctypes.addressof(self.engine.ranks) if self.engine else None
        if self.engine:  # one rank cannot try again by itself
            free_torch_cache()
        try:
            call_interruptibly(options, function, options, *arguments, retry=not self.engine)
        except OSError as error:
            raise error from (self.engine.failure if self.engine else None)
