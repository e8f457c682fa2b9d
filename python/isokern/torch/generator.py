"""Where a draw's seed and stream come from: our generator, or one of torch's."""

from __future__ import annotations

import functools
import os
import struct
import threading
from typing import Any

import torch

from .. import _native
from .._random import MAX_UINT64, integer
from ..errors import DeviceError, InputError

Key = tuple[int, int]  # a seed and a stream

_STATE = struct.Struct("<2Q")

# A graph holds only the address of a counter, and may outlive the generator.
_captured_counters: list[torch.Tensor] = []

# Held only while a stream is handed out. A fork must not copy it in the locked state.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def as_seed(seed: Any) -> int:
    """A negative seed wraps round, as torch's does."""
    return integer("seed", seed, -(2**63)) & MAX_UINT64


def as_state(data: bytes) -> torch.Tensor:
    return torch.tensor(list(data), dtype=torch.uint8, device="cpu")


class Generator(torch.Generator):
    """A seed and a count of calls: call k, from 0, uses stream k, on whichever device it draws.

    To draw inside a CUDA graph, first call `to(device)` or draw once on that GPU. Each replay then
    takes the next stream, and eager calls, `get_state` and `manual_seed` stay in step with it.

    To torch's own functions it is a CPU generator of the same seed, so libraries that rebuild a
    loader around it work. Their draws do not move ours.
    """

    def __new__(cls, seed: int = 0) -> Generator:
        return super().__new__(cls)

    def __init__(self, seed: int = 0) -> None:
        self._seed, self._stream = as_seed(seed), 0
        super().manual_seed(self._seed)
        # Two zeros for each GPU, since a capture cannot allocate and clear them.
        self._counters: dict[int, torch.Tensor] = {}
        # The one that a graph uses. From then on the state is this plus the two numbers above,
        # which the graph has copied and which therefore stay as they are.
        self._captured: torch.Tensor | None = None

    def __repr__(self) -> str:
        return "Generator(seed={}, stream={})".format(*self._read())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), (*self._read(), self._torchs_state())

    def __setstate__(self, state: Any) -> None:
        self._restore(*state)

    def manual_seed(self, seed: int) -> Generator:
        """Start again, at stream 0 of this seed."""
        return self._restore(as_seed(seed), 0)

    def seed(self) -> int:
        """Start again from a seed that the system picks, and return it."""
        return self.manual_seed(super().seed()).initial_seed()

    def clone_state(self) -> Generator:
        return Generator().set_state(self.get_state())

    def initial_seed(self) -> int:
        return self._read()[0]

    def get_state(self) -> torch.Tensor:
        """The seed and the next stream, as 16 bytes on the CPU; then torch's state, if it drew."""
        return as_state(_STATE.pack(*self._read()) + self._torchs_state())

    def set_state(self, state: torch.Tensor) -> Generator:
        is_bytes = isinstance(state, torch.Tensor) and state.dtype == torch.uint8
        sizes = [(_STATE.size,), (_STATE.size + len(super().get_state()),)]
        if not is_bytes or state.shape not in sizes:
            raise InputError("the state must come from an isokern Generator's get_state")
        data = bytes(state.tolist())
        seed, stream = _STATE.unpack_from(data)
        return self._restore(seed, stream, data[_STATE.size :])

    def _torchs_state(self) -> bytes:
        """Nothing, while it is as seeded."""
        state, seeded = super().get_state(), torch.Generator().manual_seed(self.initial_seed())
        return b"" if torch.equal(state, seeded.get_state()) else bytes(state.tolist())

    def _restore(self, seed: int, stream: int, torchs_state: bytes = b"") -> Generator:
        super().manual_seed(seed)
        if torchs_state:
            super().set_state(as_state(torchs_state))
        return self._write(seed, stream)

    def to(self, device: Any) -> Generator:
        """Put a counter on a GPU, ready for graph capture. Draws on any device go on as before."""
        with torch.inference_mode(False):
            counter = torch.zeros(2, dtype=torch.int64, device=device)
        if counter.is_cuda:
            if torch.cuda.is_current_stream_capturing():
                raise _not_ready(counter.get_device())
            self._counters.setdefault(counter.get_device(), counter)
        return self

    def _read(self) -> Key:
        seed, stream = (0, 0) if self._captured is None else self._captured.tolist()
        return (self._seed + seed) & MAX_UINT64, (self._stream + stream) & MAX_UINT64

    def _write(self, seed: int, stream: int) -> Generator:
        with _lock:
            if self._captured is None:
                self._seed, self._stream = seed, stream
            else:
                shifts = [(seed - self._seed) & MAX_UINT64, (stream - self._stream) & MAX_UINT64]
                words = torch.tensor(shifts, dtype=torch.uint64, device="cpu")
                self._captured.copy_(words.view(torch.int64))
        return self

    def _next_key(self) -> Key:
        with _lock:
            if self._captured is not None:
                seed, stream = self._read()
                self._write(seed, stream + 1)
                return seed, stream
            stream = self._stream
            self._stream = (stream + 1) & MAX_UINT64
            return self._seed, stream

    def _undo_draw(self, seed: int, stream: int) -> None:
        """A refused call does not count, unless another thread has drawn since."""
        with _lock:
            if self._read() == (seed, stream + 1):
                self._write(seed, stream)

    def _next_gpu_key(self, index: int, capturing: bool) -> tuple[int, int, int]:
        """A seed, a stream, and the address of the counter to add to them or else 0."""
        counter = self._counters.get(index)
        if capturing and self._captured is None:
            if counter is None:
                raise _not_ready(index)
            self._captured = counter
            _captured_counters.append(counter)
        if counter is not None and counter is self._captured:
            return self._seed, self._stream, counter.data_ptr()
        if capturing:
            raise DeviceError(
                f"this generator is in a graph on another GPU than cuda:{index}: use one for each"
            )
        if counter is None:
            self.to(f"cuda:{index}")
        seed, stream = self._next_key()
        return seed, stream, 0


AnyGenerator = torch.Generator | None  # ours among them


def check_generator(generator: object) -> None:
    if not (generator is None or isinstance(generator, torch.Generator)):
        raise InputError(f"generator must be an isokern or torch Generator, not {generator!r}")


def _not_ready(index: int) -> DeviceError:
    return DeviceError(
        f"the generator has no counter on cuda:{index}: call its .to({index}) before the capture"
    )


@functools.lru_cache(maxsize=64)
def _first_draw(device: torch.device, seed: int) -> tuple[int, torch.Tensor]:
    """What a freshly seeded generator draws first, and a tensor to draw into again."""
    with torch.inference_mode(False):
        word = torch.empty((), dtype=torch.int64, device=device)
    return int(word.random_(generator=torch.Generator(device).manual_seed(seed))), word


def _next_cuda_key(generator: torch.Generator) -> Key:
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + 4)  # torch counts words, in whole blocks
    # Keep off the low streams, where torch's own kernels run Philox on this seed too.
    return generator.initial_seed(), offset and offset | 2**63


def next_key(generator: AnyGenerator) -> Key:
    """Advance a generator, or torch's default for the CPU. One freshly seeded gives stream 0."""
    if isinstance(generator, Generator):
        return generator._next_key()
    check_generator(generator)
    generator = generator or torch.default_generator
    device = generator.device
    if device.type == "cuda":
        return _next_cuda_key(generator)
    seed = generator.initial_seed()
    first, word = _first_draw(device, seed)
    with _lock:
        return seed, int(word.random_(generator=generator).item()) ^ first


def fill(
    function: Any, arguments: tuple[int, ...], generator: AnyGenerator, out: torch.Tensor
) -> None:
    """Call a function of random.h on a dense tensor, with the generator's next key."""
    counter = 0
    if not out.is_cuda:
        seed, stream = next_key(generator)
    else:
        # The default stream, 0, cannot be captured.
        capturing = _native.current_stream(out) != 0 and torch.cuda.is_current_stream_capturing()
        if isinstance(generator, Generator):
            seed, stream, counter = generator._next_gpu_key(out.get_device(), capturing)
        elif capturing:
            raise InputError(
                "a torch generator cannot be captured in a CUDA graph, as each replay would repeat "
                "the draw: pass generator=isokern.torch.Generator(seed).to(device)"
            )
        elif generator is None:
            seed, stream = _next_cuda_key(torch.cuda.default_generators[out.get_device()])
        else:
            seed, stream = next_key(generator)
    try:
        function(out, seed, stream, counter, *arguments)
    except Exception:
        if isinstance(generator, Generator) and not counter:
            generator._undo_draw(seed, stream)
        raise
