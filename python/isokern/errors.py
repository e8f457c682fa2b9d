"""The exceptions and warnings that isokern raises."""


class InputError(ValueError):
    """A bad shape, value or file."""


class DeviceError(RuntimeError):
    """An absent or mismatched device."""


class ConvergenceWarning(UserWarning):
    """A solve or a fit stopped short, or ended on a bound."""


class PredictionWarning(UserWarning):
    """A prediction or a score rests on something that the caller may not expect."""
