"""Samplers that hold no list of indices, and resume in mid-epoch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.utils.data

from .._random import MAX_N, integer
from ..errors import InputError
from ..random import Permutation, integers
from .generator import AnyGenerator, Key, as_seed, as_state, check_generator, next_key

_CHUNK = 4096


@dataclass
class Progress:
    """An epoch is a function of its key, so this is all there is to save."""

    key: Key
    position: int
    finished: bool = False


def saved_generator(generator: AnyGenerator) -> str | None:
    return None if generator is None else bytes(generator.get_state().tolist()).hex()


def restore_generator(generator: Any, saved: str) -> None:
    try:
        generator.set_state(as_state(bytes.fromhex(saved)))
    except (AttributeError, InputError, RuntimeError):
        raise InputError("the state was saved with another kind of generator than this") from None


class ResumableSampler(torch.utils.data.Sampler[int]):
    _progress: Progress | None = None  # what state_dict reports
    _upcoming: Progress | None = None  # where the next iteration starts, once its key is drawn

    def __len__(self) -> int:
        raise NotImplementedError

    def _new_key(self) -> Key:
        raise NotImplementedError

    def _indices(self, key: Key, start: int, stop: int) -> np.ndarray:
        """The epoch's indices from `start`: at least one, and none from `stop` on."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """What must match for a saved position to mean the same."""
        raise NotImplementedError

    def _restore(self, state: Mapping[str, Any], position: int) -> int:
        """Load what a subclass has added to the state; returns the position to go on from."""
        raise NotImplementedError

    def _next_epoch(self) -> Progress:
        if self._upcoming is None:
            self._progress = self._upcoming = Progress(self._new_key(), 0)
        return self._upcoming

    def _begin_epoch(self) -> Progress:
        """For a loader that fetches ahead, and so counts what is delivered by itself."""
        self._progress = replace(self._next_epoch())
        return self._progress

    def __iter__(self) -> Iterator[int]:
        if self._upcoming is None:
            self._progress = None
        # The key is drawn at the first index, since a DataLoader makes iterators that it drops.
        return self._run_epoch()

    def _run_epoch(self) -> Iterator[int]:
        progress, self._upcoming = self._next_epoch(), None
        length = len(self)
        while (start := progress.position) < length:
            for index in self._indices(progress.key, start, min(start + _CHUNK, length)).tolist():
                progress.position += 1
                yield index
        progress.finished = True

    def state_dict(self) -> dict[str, Any]:
        """Plain values that record how far the epoch has come.

        Under our DataLoader that is the last batch delivered. Under torch's it is the last index
        fetched, which with workers lies some batches further on.
        """
        progress = self._progress
        if progress is None or progress.finished:
            return {**self._settings(), "key": None, "position": 0}
        position = min(progress.position, len(self))
        return {**self._settings(), "key": list(progress.key), "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration yields the rest of the saved epoch, or a new one if that had ended."""
        if missing := self.state_dict().keys() - state.keys():
            raise InputError(f"this is no {type(self).__name__}'s state: it lacks '{min(missing)}'")
        for name, ours in self._settings().items():
            if state[name] != ours:
                raise InputError(f"the state has {name} = {state[name]}, and the sampler {ours}")
        position = self._restore(state, integer("position", state["position"], 0, MAX_N))
        key = state["key"]
        self._progress = self._upcoming = key and Progress((key[0], key[1]), position)


class RandomSampler(ResumableSampler, torch.utils.data.RandomSampler):
    """Each epoch is the generator's next permutation of the dataset.

    The arguments are torch's, and the generator may also come second. With none, torch's default
    one for the CPU is used, and its state is not part of `state_dict`.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool | torch.Generator = False,
        num_samples: int | None = None,
        generator: AnyGenerator = None,
    ) -> None:
        if generator is None and isinstance(replacement, torch.Generator):
            generator, replacement = replacement, False
        check_generator(generator)
        arguments: Any = data_source, replacement, num_samples, generator
        torch.utils.data.RandomSampler.__init__(self, *arguments)

    def __len__(self) -> int:
        return self.num_samples

    def _new_key(self) -> Key:
        return next_key(self.generator)

    def _indices(self, key: Key, start: int, stop: int) -> np.ndarray:
        n = len(self.data_source)
        if n == 0:
            raise InputError("the dataset is empty, so it has no samples to give")
        seed, stream = key
        if self.replacement:
            return np.asarray(integers(0, n, stop - start, seed, stream, offset=start))
        repeat, first = divmod(start, n)
        if repeat:  # the next streams belong to the generator's next calls
            stream = int(integers(0, 2**63, 1, seed, stream, offset=repeat)[0])
        return np.asarray(Permutation(n, seed, stream)[first : first + stop - start])

    def _settings(self) -> dict[str, Any]:
        return {
            "items": len(self.data_source),
            "samples": len(self),
            "replacement": self.replacement,
        }

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "generator": saved_generator(self.generator)}

    def _restore(self, state: Mapping[str, Any], position: int) -> int:
        if state["generator"] is not None:
            restore_generator(self.generator, state["generator"])
        return position


class DistributedSampler(ResumableSampler, torch.utils.data.DistributedSampler[int]):
    """torch's DistributedSampler, with one order for any number of ranks.

    Epoch e is stream e of `seed`, and rank r of W takes its elements r, r + W, and so on. A state
    saved by any rank resumes every rank. If their number has changed, fewer than one sample for
    each rank is repeated.
    """

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the order. A loaded position holds only for the epoch it was saved in."""
        epoch = integer("epoch", epoch)
        if epoch != self.epoch:
            self._progress = self._upcoming = None
        self.epoch = epoch

    def _new_key(self) -> Key:
        return as_seed(self.seed), self.epoch

    def _indices(self, key: Key, start: int, stop: int) -> np.ndarray:
        n = len(self.dataset)  # type: ignore[arg-type]
        # Padding wraps round to the start of the order.
        places = (self.rank + self.num_replicas * np.arange(start, stop)) % n
        return np.asarray(Permutation(n, *key)[places] if self.shuffle else places)

    def _settings(self) -> dict[str, Any]:
        return {"items": len(self.dataset), "shuffle": self.shuffle}  # type: ignore[arg-type]

    def state_dict(self) -> dict[str, Any]:
        ours = {"seed": self.seed, "epoch": self.epoch, "num_replicas": self.num_replicas}
        return {**super().state_dict(), **ours}

    def _restore(self, state: Mapping[str, Any], position: int) -> int:
        self.seed, self.epoch = state["seed"], state["epoch"]
        return min(position * int(state["num_replicas"]) // self.num_replicas, len(self))
