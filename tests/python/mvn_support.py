"""Inputs and float64 references for the multivariate normal's tests."""

import pytest
import torch
from torch import distributions

from support import TOLERANCE, relative_error

FORMS = ("covariance_matrix", "precision_matrix", "scale_tril")

both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
every_form = pytest.mark.parametrize("form", FORMS)


@pytest.fixture(autouse=True)
def validating():
    """`torch.compile` turns validation off for the whole process, so tests turn it back on."""
    distributions.Distribution.set_default_validate_args(True)


def normal(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, dtype=torch.float64, generator=generator)


def matrices(batch, d, form="scale_tril", seed=0):
    """Well-conditioned matrices, row-major."""
    root = normal(*batch, d, d, seed=seed + 100)
    matrix = root @ root.mT / d + torch.eye(d)
    matrix = (matrix + matrix.mT) / 2
    return torch.linalg.cholesky(matrix).contiguous() if form == "scale_tril" else matrix


def problem(value_batch, loc_batch, matrix_batch, d, form="scale_tril"):
    return [
        normal(*value_batch, d, seed=1),
        normal(*loc_batch, d, seed=2),
        matrices(matrix_batch, d, form),
    ]


def mixture_problem(batch, components, d):
    """The components overlap, so that each has a share of most rows."""
    return [
        normal(*batch, d, seed=1),
        normal(components, seed=2),
        normal(components, d, seed=3) / d**0.5,
        matrices([components], d),
    ]


def density(kind, form="scale_tril", **options):
    """A distribution class's log_prob as a function of (value, loc, matrix)."""
    return lambda value, loc, matrix: kind(loc, **{form: matrix}, **options).log_prob(value)


def torch_density(form="scale_tril"):
    return density(distributions.MultivariateNormal, form, validate_args=False)


def torch_mixture(value, logits, loc, scale_tril):
    components = distributions.MultivariateNormal(loc, scale_tril=scale_tril, validate_args=False)
    weights = distributions.Categorical(logits=logits)
    return distributions.MixtureSameFamily(weights, components).log_prob(value)


def with_gradients(function, inputs, upstream=None):
    """The result, then the gradient of a random weighting of it for each input."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = function(*inputs)
    upstream = normal(*out.shape, seed=9).float() if upstream is None else upstream
    return [out.detach(), *torch.autograd.grad(out, inputs, upstream.to(out))]


def assert_close(result, reference, slack=1):
    tolerance = TOLERANCE[str(result.dtype).removeprefix("torch.")]
    assert relative_error(result, reference) < slack * tolerance


def assert_matches(ours, reference, inputs):
    """Compare a function and its gradients with a reference run in float64 on the CPU."""
    expected = with_gradients(reference, [tensor.cpu().double() for tensor in inputs])
    for result, wanted in zip(with_gradients(ours, inputs), expected, strict=True):
        assert (result.dtype, result.device) == (inputs[0].dtype, inputs[0].device)
        assert_close(result, wanted)


def on(device, dtype, tensors):
    return [tensor.to(device, dtype) for tensor in tensors]
