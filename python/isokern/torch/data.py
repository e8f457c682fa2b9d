"""Splitting a dataset, and loading it in our order."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch.utils.data import BatchSampler, Subset

from .. import _random
from .._torch_private import MultiProcessIterator, SingleProcessIterator
from ..errors import InputError
from ..random import Permutation, integers
from ._replay import Replay, innermost
from .generator import AnyGenerator, check_generator, next_key
from .samplers import Progress, RandomSampler, ResumableSampler

Item = TypeVar("Item")


def _part_sizes(n: int, lengths: Sequence[float]) -> list[int]:
    given = list(lengths)
    lengths = [length.item() if hasattr(length, "item") else length for length in given]
    # As in torch, whole numbers that sum to 1 are fractions too.
    if all(isinstance(length, numbers.Integral) for length in lengths) and sum(lengths) != 1:
        if sum(lengths) != n:
            raise InputError(f"the lengths sum to {sum(lengths)}, but the dataset has {n} items")
        return [_random.integer("a length", length, 0, n) for length in lengths]
    sizes = _random.split_sizes(n, given)
    if 0 in sizes:
        warnings.warn(f"part {sizes.index(0)} of the split is empty", stacklevel=3)
    return sizes


def random_split(
    dataset: Any, lengths: Sequence[float], generator: AnyGenerator = torch.default_generator
) -> list[Subset[Any]]:
    """Split into parts of the given lengths or fractions: consecutive slices of a permutation.

    A seed gives another split here than in torch. Do not switch in the middle of a project: rows
    that a model has trained on would land in its validation set.
    """
    sizes = _part_sizes(len(dataset), lengths)
    order = Permutation(len(dataset), *next_key(generator))
    return [
        Subset(dataset, order[end - size : end].tolist())
        for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)
    ]


class _Counting:
    """Counts the batches that one of torch's iterators delivers, whatever it has fetched."""

    progress: Progress
    step = 0  # for each batch
    on_first_batch: Callable[[], None] | None = None

    def __next__(self) -> Any:
        if self.on_first_batch is not None:
            self.on_first_batch()
            self.on_first_batch = None
        try:
            batch = super().__next__()  # type: ignore[misc]
        except StopIteration:
            self.progress.finished = True
            raise
        self.progress.position += self.step
        return batch


class _InProcess(_Counting, SingleProcessIterator):
    pass


class _InWorkers(_Counting, MultiProcessIterator):
    pass


def _lightnings_epoch_length(loader: Any, caller: FrameType) -> float | None:
    """Lightning stops an epoch by its own count, so a loader never sees that epoch end."""
    group: Any = caller.f_locals.get("self")
    if not type(group).__module__.endswith("utilities.combined_loader") or not group.limits:
        return None
    return float(group.limits[[one is loader for one in group.flattened].index(True)])


class DataLoader(torch.utils.data.DataLoader[Item]):
    """torch's DataLoader, where `shuffle=True` uses our RandomSampler, and an epoch can resume.

    `generator` is ours or torch's, of any device. Each epoch advances it once, which gives both the
    order and the workers' seeds. Workers have the CPU as their default device.
    """

    # Its signature is that of the torch in use, which trainers read to rebuild a loader.
    @functools.wraps(torch.utils.data.DataLoader.__init__, assigned=())  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_generator(self.generator)
        shuffle = args[2] if len(args) > 2 else kwargs.get("shuffle")
        self._shuffles = bool(shuffle) and type(self.sampler) is torch.utils.data.RandomSampler
        if self._shuffles:
            # torch has checked the arguments, and now refuses a plain assignment.
            dataset: Any = self.dataset
            object.__setattr__(self, "sampler", RandomSampler(dataset, generator=self.generator))
            if isinstance(self.batch_sampler, BatchSampler):
                self.batch_sampler.sampler = self.sampler
        self._replay = Replay(super()._index_sampler)
        # A loaded state, until a batch is asked for: trainers make iterators that they never use.
        self._loaded: list[Mapping[str, Any]] = []
        self._is_started = False

    def _order(self) -> tuple[ResumableSampler | Replay, int]:
        """What keeps the place in an epoch, and how far one batch moves it."""
        source: Any = super()._index_sampler
        self._replay.source, step = source, 1
        if type(source) is BatchSampler:
            step, source = source.batch_size, source.sampler
        return (source, step) if isinstance(source, ResumableSampler) else (self._replay, 1)

    @property
    def _index_sampler(self) -> Any:
        return self._replay if self._order()[0] is self._replay else super()._index_sampler

    def _get_iterator(self) -> Any:
        if self.num_workers == 0:
            return _InProcess(self)
        self.check_worker_number_rationality()
        return _InWorkers(self)

    def __iter__(self) -> Any:
        order, step = self._order()
        if self._loaded and self._is_started:
            sampler = innermost(self._replay.source)
            epoch = getattr(sampler, "epoch", None)
            order.load_state_dict(self._loaded[0])
            if epoch is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)
        self._is_started = True
        progress = order._begin_epoch()
        seed, stream = progress.key if self._shuffles else next_key(self.generator)
        # torch seeds the workers from `self.generator`, which must be on the default device.
        # Forked workers inherit that default, and cannot use CUDA.
        ours = self.generator
        self.generator = torch.Generator().manual_seed(int(integers(0, 2**63, 1, seed, stream)[0]))
        try:
            with torch.device("cpu"):
                batches: Any = super().__iter__()
        finally:
            self.generator = ours
        batches.progress, batches.step, batches.on_first_batch = progress, 0, None
        if isinstance(self.dataset, torch.utils.data.IterableDataset):  # it takes no indices
            collections.deque(itertools.islice(batches, progress.position), 0)
        # Batches out of order are no prefix of the epoch, so it resumes from its start.
        batches.step = step if self.in_order or self.num_workers == 0 else 0
        batches.on_first_batch = self._loaded.clear
        return batches

    def state_dict(self) -> dict[str, Any]:
        """The place in the epoch as of the last batch delivered, whatever workers have fetched."""
        return self._order()[0].state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration yields the batches that were still to come."""
        order, step = self._order()
        length = _lightnings_epoch_length(self, sys._getframe(1))
        if length is not None and math.ceil(state.get("position", 0) / step) >= length:
            state = {**state, "position": 0, "key": None, "start": None}
        order.load_state_dict(state)
        self._loaded[:], self._is_started = [state], False
