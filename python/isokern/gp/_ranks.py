"""ik_ranks over a torch.distributed process group."""

from __future__ import annotations

import importlib
import itertools
import os
from collections.abc import Callable
from typing import Any

from .._settings import devices
from ..errors import InputError
from ._calls import call_interruptibly, free_torch_cache


class Collective:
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
        on_gpu = importlib.import_module("isokern._torch_private").device_types(group) == {"cuda"}
        self.device = f"cuda:{self.torch.cuda.current_device()}" if on_gpu else "cpu"
        self.failure: BaseException | None = None
        self.rank, self.count = group.rank(), group.size()

    def all_gather(self, memory: memoryview, offsets: list[int]) -> bool:
        """The library's callback. Returns whether it failed, and keeps the cause."""
        try:
            self._exchange(memory, offsets)
        except BaseException as failure:
            self.failure = failure
        return self.failure is not None

    def _exchange(self, memory: memoryview, offsets: list[int]) -> None:
        whole = self.torch.frombuffer(memory, dtype=self.torch.uint8)
        parts = [whole[first:end] for first, end in itertools.pairwise(offsets)]
        senders = [rank for rank, part in enumerate(parts) if len(part)]
        if len(senders) == 1:
            sent = whole.to(self.device)
            self.dist.broadcast(sent, self.dist.get_global_rank(self.group, senders[0]), self.group)
            whole.copy_(sent)
            return
        own, longest = parts[self.rank], max(map(len, parts))
        padded = whole.new_zeros(longest, device=self.device)
        padded[: len(own)] = own
        gathered = padded.new_empty(len(parts) * longest)
        self.dist.all_gather_into_tensor(gathered, padded, self.group)
        for part, received in zip(parts, gathered.cpu().split(longest), strict=True):
            part.copy_(received[: len(part)])

    def share_errors(self, problem: str | None) -> None:
        """Raise if another rank had a problem in the Python before a shared call."""
        problems: list[str | None] = [None] * self.count
        self.dist.all_gather_object(problems, problem, self.group)
        for rank, reported in enumerate(problems):
            if problem is None and reported is not None:
                raise OSError(f"rank {rank} stopped: {reported}")


class SharedCall:
    """A C call that a process group shares, or with None a plain one.

    Prepare the call inside `with`, so that no rank waits for one that has raised.
    """

    def __init__(self, process_group: Any) -> None:
        self.collective = None if process_group is None else Collective(process_group)

    def __enter__(self) -> SharedCall:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self.collective and (error is None or isinstance(error, Exception)):
            self.collective.share_errors(None if error is None else str(error))

    def devices(self, named: Any, data: Any) -> Any:
        """Ranks that name none take their own GPU, where all would take the first."""
        if named is not None or not self.collective or getattr(data, "is_cuda", False):
            return named
        gpus = devices()[1:]
        if self.collective.device != "cpu":
            return [self.collective.device]
        return [gpus[int(os.environ.get("LOCAL_RANK", 0)) % len(gpus)]] if gpus else None

    def run(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not (group := self.collective):
            return call_interruptibly(function, *arguments, **options)
        free_torch_cache()  # now, since one rank cannot try again by itself
        ranks = group.rank, group.count, group.all_gather
        try:
            return call_interruptibly(function, *arguments, retry=False, ranks=ranks, **options)
        except OSError as error:
            raise error from group.failure
