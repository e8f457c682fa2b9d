"""isokern for PyTorch. This is the only part of the package that imports torch."""

__all__: list[str] = []
