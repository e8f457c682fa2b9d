"""isokern for PennyLane: a stand-in for `qml.qnn.TorchLayer`, and two devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .device import MixedDevice, QubitDevice

if TYPE_CHECKING:
    from .layer import TorchLayer

__all__ = ["MixedDevice", "QubitDevice", "TorchLayer"]


def __getattr__(name: str) -> Any:
    # The layer loads on first use, so that the device works without torch.
    if name == "TorchLayer":
        from .layer import TorchLayer

        return TorchLayer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
