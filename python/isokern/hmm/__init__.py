"""Hidden Markov models: the recursions on any emissions, and a model with Gaussian ones."""

from ._gaussian import GaussianHMM
from ._monitor import ConvergenceMonitor
from ._recursions import ForwardBackward, forward_backward, log_prob, viterbi

__all__ = [
    "ConvergenceMonitor",
    "ForwardBackward",
    "GaussianHMM",
    "forward_backward",
    "log_prob",
    "viterbi",
]
