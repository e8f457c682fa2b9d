"""Resumes an epoch of a sampler that is not ours: its order is drawn again from the same random
states, and the batches that were delivered are passed over."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._random import MAX_N, integer
from ..errors import InputError
from .samplers import Progress, restore_generator, saved_generator


def _numpy_state() -> list[Any]:
    state: Any = np.random.get_state()
    return [one.tolist() if isinstance(one, np.ndarray) else one for one in state]


def _python_state() -> list[Any]:
    version, words, spare = random.getstate()
    return [version, list(words), spare]


# How to read and to set each of the process's own generators, in plain values.
_GLOBAL: dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]] = {
    "torch": (
        lambda: saved_generator(torch.default_generator),
        lambda state: restore_generator(torch.default_generator, state),
    ),
    "numpy": (_numpy_state, lambda state: np.random.set_state(tuple(state))),
    "python": (_python_state, lambda state: random.setstate((state[0], tuple(state[1]), state[2]))),
}


def innermost(sampler: Any) -> Any:
    """The sampler that a batch sampler draws from."""
    while not hasattr(sampler, "state_dict") and hasattr(sampler, "sampler"):
        sampler = sampler.sampler
    return sampler


class Replay:
    """Stands between a loader's iterator and its sampler or batch sampler, `source`."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.progress: Progress | None = None  # in batches
        self.is_loaded = False  # the next epoch is the rest of the one in `progress`
        self.skipped = 0
        self.start: dict[str, Any] | None = None  # the states from which the epoch was drawn

    def __len__(self) -> int:
        return len(self.source)

    def _sampler_state(self) -> dict[str, Any]:
        sampler = innermost(self.source)
        generator, epoch = getattr(sampler, "generator", None), getattr(sampler, "epoch", None)
        return {
            "own": copy.deepcopy(sampler.state_dict()) if hasattr(sampler, "state_dict") else None,
            "generator": saved_generator(
                generator if isinstance(generator, torch.Generator) else None
            ),
            "epoch": epoch if hasattr(sampler, "set_epoch") and isinstance(epoch, int) else None,
            "global": {},
        }

    def _restore_sampler(self, state: Mapping[str, Any]) -> None:
        sampler = innermost(self.source)
        if state["own"] is not None:
            sampler.load_state_dict(copy.deepcopy(state["own"]))
        if state["generator"] is not None:
            restore_generator(getattr(sampler, "generator", None), state["generator"])

    def _begin_epoch(self) -> Progress:
        epoch = self.start and self.start["epoch"]
        has_moved_on = epoch is not None and epoch != innermost(self.source).epoch
        if not self.is_loaded or self.progress is None or has_moved_on:
            self.progress, self.start = Progress((0, 0), 0), None
        self.is_loaded, self.skipped = False, self.progress.position
        return self.progress

    def __iter__(self) -> Iterator[Any]:
        return self._draw() if self.start is None else self._draw_again(self.start)

    def _draw(self) -> Iterator[Any]:
        start = self._sampler_state()
        before = {name: read() for name, (read, _) in _GLOBAL.items()}
        indices = iter(self.source)
        first = list(itertools.islice(indices, 1))
        start["global"] = {name: old for name, old in before.items() if old != _GLOBAL[name][0]()}
        self.start = start
        yield from itertools.chain(first, indices)

    def _draw_again(self, start: Mapping[str, Any]) -> Iterator[Any]:
        saved = start["global"]
        now = {name: _GLOBAL[name][0]() for name in saved}
        self._restore_sampler(start)
        try:
            for name, state in saved.items():
                _GLOBAL[name][1](state)
            indices = iter(self.source)
            first = list(itertools.islice(indices, self.skipped, self.skipped + 1))
        finally:
            for name, state in now.items():
                _GLOBAL[name][1](state)
        yield from itertools.chain(first, indices)

    def _length(self) -> int | None:
        try:
            return len(self)
        except (TypeError, NotImplementedError):
            return None

    def state_dict(self) -> dict[str, Any]:
        progress = self.progress
        is_running = progress is not None and not progress.finished and self.start is not None
        return {
            "batches": self._length(),
            "position": progress.position if progress and is_running else 0,
            "start": self.start if is_running else None,
            "sampler": self._sampler_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if missing := {"batches", "position", "start", "sampler"} - state.keys():
            raise InputError(f"this is no state of such a loader: it lacks '{min(missing)}'")
        if state["batches"] != self._length():
            raise InputError(
                f"the state has {state['batches']} batches, and the loader {self._length()}"
            )
        self.start = state["start"]
        self.progress = Progress((0, 0), integer("position", state["position"], 0, MAX_N))
        self.is_loaded = self.start is not None
        if self.start is None:
            self._restore_sampler(state["sampler"])
        if state["sampler"]["epoch"] is not None:
            innermost(self.source).set_epoch(state["sampler"]["epoch"])
