"""Splitting a dataset, and loading it in our order."""

from __future__ import annotations

import itertools
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
import torch.utils.data
from torch.utils.data import BatchSampler, Subset

from .. import _random
from ..errors import InputError
from ..random import Permutation, integers
from .generator import AnyGenerator, check_generator, next_key
from .samplers import Progress, RandomSampler, ResumableSampler

Item = TypeVar("Item")


def _part_sizes(n: int, lengths: Sequence[float]) -> list[int]:
    lengths = lengths.tolist() if hasattr(lengths, "tolist") else list(lengths)
    # As in torch, whole numbers that sum to 1 are fractions too.
    if all(isinstance(length, numbers.Integral) for length in lengths) and sum(lengths) != 1:
        if sum(lengths) != n:
            raise InputError(f"the lengths sum to {sum(lengths)}, but the dataset has {n} items")
        return [_random.integer("a length", length, 0, n) for length in lengths]
    sizes = _random.split_sizes(n, lengths)
    if 0 in sizes:
        warnings.warn(f"part {sizes.index(0)} of the split is empty", stacklevel=3)
    return sizes


def random_split(
    dataset: Any, lengths: Sequence[float], generator: AnyGenerator = None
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


class DataLoader(torch.utils.data.DataLoader[Item]):
    """torch's DataLoader, where `shuffle=True` uses our RandomSampler.

    `generator` is ours or torch's, of any device. Each epoch advances it once, which gives both the
    order and the workers' seeds. Workers have the CPU as their default device.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, batch_size, shuffle, *args, **kwargs)
        check_generator(self.generator)
        self._shuffles = bool(shuffle) and isinstance(self.sampler, torch.utils.data.RandomSampler)
        if self._shuffles:
            # torch has checked the arguments, and now refuses a plain assignment.
            object.__setattr__(self, "sampler", RandomSampler(dataset, self.generator))
            if isinstance(self.batch_sampler, BatchSampler):
                self.batch_sampler.sampler = self.sampler

    def _resumable_sampler(self) -> tuple[ResumableSampler | None, int]:
        """Our sampler, if the indices come from one, and how many of them make a batch."""
        source: Any = self.sampler if self.batch_sampler is None else self.batch_sampler
        per_batch = 1
        if type(source) is BatchSampler:
            per_batch, source = source.batch_size, source.sampler
        return source if isinstance(source, ResumableSampler) else None, per_batch

    def __iter__(self) -> Any:
        sampler, per_batch = self._resumable_sampler()
        progress = None if sampler is None else sampler._hand_over_progress()
        seed, stream = progress.key if progress and self._shuffles else next_key(self.generator)
        # torch seeds the workers from `self.generator`, which must be its own and on the default
        # device. Forked workers inherit that default, and cannot use CUDA.
        ours = self.generator
        self.generator = torch.Generator().manual_seed(int(integers(0, 2**63, 1, seed, stream)[0]))
        try:
            with torch.device("cpu"):
                batches = super().__iter__()
        finally:
            self.generator = ours
        return batches if progress is None else _CountedBatches(batches, progress, per_batch)

    def _sampler_for_state(self) -> ResumableSampler:
        sampler, _ = self._resumable_sampler()
        if sampler is None or not getattr(self, "in_order", True):
            raise InputError(
                "only a loader with shuffle=True or an isokern sampler, whose batches come in "
                "order, can save and resume an epoch"
            )
        return sampler

    def state_dict(self) -> dict[str, Any]:
        """The sampler's state as of the last batch delivered, whatever the workers have fetched."""
        return self._sampler_for_state().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration yields the batches that were still to come."""
        self._sampler_for_state().load_state_dict(state)


class _CountedBatches(Iterator[Any]):
    def __init__(self, batches: Any, progress: Progress, per_batch: int) -> None:
        self._batches, self._progress, self._per_batch = batches, progress, per_batch

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._progress.finished = True
            raise
        self._progress.position += self._per_batch
        return batch
