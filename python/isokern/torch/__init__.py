"""isokern for PyTorch. This is the only part of the package that imports torch."""

from .attention import (
    CausalDotProduct,
    CausalLinearAttention,
    RecurrentLinearAttention,
    causal_dot_product,
    delta_attention,
    delta_attention_step,
    linear_attention,
    linear_attention_step,
)
from .data import DataLoader, random_split
from .generator import Generator
from .hmm import hmm_log_prob, hmm_posteriors, hmm_viterbi
from .mvn import MultivariateNormal, mixture_log_prob
from .quantum import QuantumLayer
from .random import rand, randint, randn, randperm
from .samplers import DistributedSampler, RandomSampler

__all__ = [
    "CausalDotProduct",
    "CausalLinearAttention",
    "DataLoader",
    "DistributedSampler",
    "Generator",
    "MultivariateNormal",
    "QuantumLayer",
    "RandomSampler",
    "RecurrentLinearAttention",
    "causal_dot_product",
    "delta_attention",
    "delta_attention_step",
    "hmm_log_prob",
    "hmm_posteriors",
    "hmm_viterbi",
    "linear_attention",
    "linear_attention_step",
    "mixture_log_prob",
    "rand",
    "randint",
    "randn",
    "random_split",
    "randperm",
]
