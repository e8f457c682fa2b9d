"""`ikt.MultivariateNormal` stands in for torch's class, and `mixture_log_prob` for its mixture."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import distributions
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import isokern as ik
import isokern.torch as ikt
from mvn_support import (
    FORMS,
    assert_close,
    assert_matches,
    density,
    every_form,
    matrices,
    mixture_problem,
    normal,
    on,
    problem,
    torch_density,
    torch_mixture,
    validating,  # noqa: F401 (a fixture)
    with_gradients,
)

Ours, Theirs = ikt.MultivariateNormal, distributions.MultivariateNormal


def both(device, form, loc_batch=(4, 3), matrix_batch=(3,), d=5):
    value, loc, matrix = on(
        device, torch.float64, problem([2, 1, 1], loc_batch, matrix_batch, d, form)
    )
    return value, Ours(loc, **{form: matrix}), Theirs(loc, **{form: matrix})


def function_and_inputs(device, dtype, name):
    """A form's density or the mixture, then torch's version, then small inputs."""
    if name == "mixture":
        return ikt.mixture_log_prob, torch_mixture, on(device, dtype, mixture_problem([4], 2, 3))
    inputs = on(device, dtype, problem([4, 1], [2], [2], 3, name))
    return density(Ours, name), torch_density(name), inputs


every_function = pytest.mark.parametrize("name", [*FORMS, "mixture"])


@pytest.mark.parametrize("name", ["scale_tril", "mixture"])
def test_unvalidated_calls_with_the_same_shapes(device, name):
    """Such calls share a plan, which must not outlive what it was made for."""
    _, reference, (value, *parameters) = function_and_inputs(device, torch.float64, name)
    distributions.Distribution.set_default_validate_args(False)
    function = ikt.mixture_log_prob if name == "mixture" else density(Ours)
    spaced = torch.stack([value, value], -1)[..., 0]
    for threads, rows in enumerate(
        [value, 2 * value, spaced, value.float(), value.float(), -value]
    ):
        ik.set_num_threads(1 + threads)
        for _ in range(2):
            assert_close(function(rows, *parameters), reference(rows.double(), *parameters))
    assert_close(function(torch._neg_view(value), *parameters), reference(-value, *parameters))
    assert function(value.clone().requires_grad_(), *parameters).requires_grad
    with pytest.raises(ik.InputError, match="value must be a Tensor"):
        function(1.0, *parameters)


@every_form
def test_attributes_and_methods(device, form):
    value, ours, theirs = both(device, form)
    assert isinstance(ours, Theirs)
    assert repr(ours) == repr(theirs)
    for one, other in [(ours, theirs), (ours.expand([2, 4, 3]), theirs.expand([2, 4, 3]))]:
        assert type(one) is Ours
        assert (one.batch_shape, one.event_shape) == (other.batch_shape, other.event_shape)
        for name in ("mean", "mode", "variance", "stddev", *FORMS):
            assert_close(getattr(one, name), getattr(other, name))
        assert_close(one.entropy(), other.entropy())
        assert_close(one.log_prob(value), other.log_prob(value))
    for twin in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert torch.equal(twin.log_prob(value), ours.log_prob(value))


@every_form
@pytest.mark.parametrize("shapes", [((), ()), ((4, 3), (3,)), ((3,), (4, 1))], ids=str)
def test_samples_are_torchs_for_a_seed(device, form, shapes):
    def draw(kind):
        def function(loc, matrix):
            torch.manual_seed(3)
            return kind(loc, **{form: matrix}).rsample((6, 2))

        return function

    inputs = on(device, torch.float64, problem([], *shapes, 4, form))[1:]
    results, expected = (with_gradients(draw(kind), inputs) for kind in (Ours, Theirs))
    assert results[0].is_contiguous()
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("kinds", [(Ours, Ours), (Ours, Theirs), (Theirs, Ours)])
def test_kl_divergence(device, kinds):
    def divergence(p, q):
        return lambda a, b, c, d: distributions.kl_divergence(p(a, b), q(c, precision_matrix=d))

    form = "covariance_matrix"
    inputs = [
        normal(5, 1, 4),
        matrices([5, 1], 4, form),
        normal(4, seed=1),
        matrices([3], 4, form, 1),
    ]
    assert_matches(
        divergence(*kinds), divergence(Theirs, Theirs), on(device, torch.float64, inputs)
    )


def test_inside_other_distributions(device):
    value, ours, theirs = both(device, "covariance_matrix")
    weights = distributions.Categorical(logits=normal(4, 3).to(device))
    wrappers = [
        lambda base: distributions.Independent(base, 1),
        lambda base: distributions.MixtureSameFamily(weights, base),
        lambda base: distributions.TransformedDistribution(
            base, distributions.AffineTransform(1, 2)
        ),
    ]
    for wrap in wrappers:
        sample = wrap(ours).sample([7])
        assert_close(wrap(ours).log_prob(sample), wrap(theirs).log_prob(sample))
    low_rank = distributions.LowRankMultivariateNormal(value[0, 0], value[0].mT, value[0, 0].exp())
    assert_close(*(distributions.kl_divergence(low_rank, one) for one in (ours, theirs)))


@every_function
def test_gradcheck_and_gradgradcheck(device, name):
    function, _, inputs = function_and_inputs(device, torch.float64, name)
    if name == "scale_tril":  # the check nudges the upper triangle, which validation refuses
        function = density(Ours, name, validate_args=False)
    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_second_derivative_when_the_value_depends_on_the_parameters(device):
    def penalty(kind):
        def function(loc, covariance):
            out = kind(loc, covariance).log_prob(loc.sin() + covariance[0]).sum()
            first, second = torch.autograd.grad(out, (loc, covariance), create_graph=True)
            return first.square().sum() + second.square().sum()

        return function

    inputs = on(device, torch.float64, problem([], [5], [], 3, "covariance_matrix"))[1:]
    assert_matches(penalty(Ours), penalty(Theirs), inputs)


@every_function
def test_function_transforms(device, name):
    function, reference, inputs = function_and_inputs(device, torch.float64, name)
    stacked = [torch.stack([tensor, 2 * tensor]) for tensor in inputs]
    expected = torch.stack([reference(*one) for one in zip(*stacked, strict=True)])
    assert_close(torch.vmap(function)(*stacked), expected)

    def total(of):
        return lambda value: of(value, *inputs[1:]).sum()

    for transform in (torch.func.grad, torch.func.hessian):
        assert_close(*(transform(total(one))(inputs[0]) for one in (function, reference)))


def test_vmap_over_a_distribution_built_outside(device):
    value, ours, theirs = both(device, "precision_matrix")
    value[0, 0, 0, 0] = math.inf
    result = torch.vmap(ours.log_prob)(value)
    assert (result[0] == -math.inf).all()
    assert_close(result[1], theirs.log_prob(value[1]))
    draws = torch.vmap(lambda _: ours.rsample(), randomness="different")(value)
    assert (draws[0] != draws[1]).all()


@every_function
def test_compiles_to_one_graph(device, name):
    function, _, inputs = function_and_inputs(device, torch.float32, name)
    torch.compiler.reset()
    # Inductor takes seconds to start, so one case stands for the rest.
    backend = "inductor" if name == "covariance_matrix" else "aot_eager"
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for rows in (4, 3):  # the second length compiles with a symbolic shape
        inputs[0] = inputs[0][:rows]
        results, expected = with_gradients(compiled, inputs), with_gradients(function, inputs)
        assert all(map(torch.equal, results, expected))


def test_compiles_methods_and_vmap(device):
    value, ours, theirs = both(device, "covariance_matrix")

    def function(value):
        return (
            ours.log_prob(value),
            torch.vmap(ours.log_prob)(value),
            ours.entropy(),
            ours.rsample(),
        )

    torch.compiler.reset()
    results = torch.compile(function, fullgraph=True, backend="aot_eager")(value)
    assert_close(results[0], theirs.log_prob(value))
    assert_close(results[1], theirs.log_prob(value))
    assert_close(results[2], theirs.entropy())
    assert results[3].shape == ours.mean.shape


@every_function
def test_autocast_computes_in_float32(device, name):
    function, _, inputs = function_and_inputs(device, torch.float32, name)
    inputs[1] = inputs[1].bfloat16()
    expected = with_gradients(function, [tensor.float() for tensor in inputs])
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        results = with_gradients(function, inputs)
        assert_close(torch.vmap(lambda x: function(x, *inputs[1:]))(inputs[0]), expected[0])
    assert results[0].dtype == torch.float32
    for result, wanted in zip(results, expected, strict=True):
        assert torch.equal(result, wanted.to(result.dtype))


def test_mixed_dtypes_are_promoted(device):
    value, loc, tril = on(device, torch.float32, problem([6], [], [], 3))
    normal32 = Ours(loc, scale_tril=tril)
    assert_close(
        normal32.log_prob(value.double()),
        torch_density()(*on(device, torch.float64, [value, loc, tril])),
    )
    assert torch.equal(normal32.log_prob(value.long()), normal32.log_prob(value.trunc()))


class LargestTensor(TorchDispatchMode):
    """The most bytes that any operation's result holds."""

    bytes = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        results = function(*arguments, **(options or {}))
        for result in tree_leaves(results):
            if isinstance(result, torch.Tensor):
                self.bytes = max(self.bytes, result.untyped_storage().nbytes())
        return results


@every_form
@pytest.mark.parametrize("expands", [False, True])
def test_broadcast_matrices_are_never_copied(device, form, expands):
    value, loc, matrix = on(device, torch.float32, problem([5000, 1], [5000, 8], [8], 4, form))
    matrix = matrix.expand(5000, 8, 4, 4) if expands else matrix.requires_grad_()
    with LargestTensor() as largest:
        ours = Ours(loc.requires_grad_(), **{form: matrix})
        total = ours.log_prob(value) + ours.rsample().sum(-1) + ours.entropy()
        (total + distributions.kl_divergence(ours, ours)).sum().backward()
    assert largest.bytes == loc.nbytes


@every_form
def test_each_repeat_of_an_expanded_matrix_gets_its_own_gradient(device, form):
    value, loc, matrix = on(device, torch.float64, problem([9], [], [], 4, form))
    inputs = [value, loc.expand(9, 4), matrix.expand(9, 4, 4)]
    assert_matches(density(Ours, form), torch_density(form), inputs)


def test_past_the_kernels_limits():
    for shapes in [([2] * 8, [], [], 2), ([2], [], [], 2049)]:
        value, loc = (normal(*batch, shapes[3]) for batch in shapes[:2])
        inputs = [value, loc, 2 * torch.eye(shapes[3], dtype=torch.float64)]
        assert_close(density(Ours)(*inputs), torch_density()(*inputs))
    with pytest.raises(ik.InputError, match="scale_tril is not"):
        Ours(loc, scale_tril=-inputs[2])
    with torch.device("meta"):
        assert Ours(torch.zeros(3), torch.eye(3)).log_prob(torch.zeros(5, 3)).shape == (5,)


def test_errors_name_the_argument(device):
    value, loc, tril = on(device, torch.float32, problem([9], [9], [], 3))
    spoiled = value.clone()
    spoiled[4, 1] = math.nan
    ours = Ours(loc, scale_tril=tril)
    for call, words in [
        (lambda: Ours(loc), "Exactly one"),
        (lambda: Ours(loc[0, 0], tril), r"loc has shape \[\]"),
        (lambda: Ours(loc[:, :2], tril), "covariance_matrix .* and loc .* last sizes differ"),
        (lambda: Ours(loc, precision_matrix=tril.expand(2, 3, 3)), "precision_matrix .* broadcast"),
        (lambda: Ours(spoiled, scale_tril=tril), "loc has NaN at index 4"),
        (lambda: ours.log_prob(spoiled), "value has NaN in the row at index 4"),
        (lambda: ours.log_prob(value[:4]), r"value has shape \[4, 3\].* do not broadcast"),
        (lambda: ours.log_prob(value[:, :2]), r"value has shape \[9, 2\].* last sizes differ"),
        (lambda: ours.log_prob([0, 0, 0]), "value must be a Tensor"),
        (lambda: ours.log_prob(value.cfloat()), "value .* must be real"),
    ]:
        with pytest.raises(ik.InputError, match=words):
            call()


def test_mixture_errors_name_the_argument(device):
    inputs = on(device, torch.float32, mixture_problem([6], 3, 2))
    value, logits, loc, tril = inputs
    flip = logits.new_tensor([1, 1, -1])
    for index, changed, words in [
        (1, logits[:0], "logits has shape"),
        (2, loc[:2], "loc has shape"),
        (3, tril[0], "scale_tril has shape"),
        (1, logits * math.nan, "logits must have a finite entry"),
        (1, logits - math.inf, "logits must have a finite entry"),
        (2, loc * flip.sqrt()[:, None], "loc has NaN at index 2"),
        (3, tril * flip[:, None, None], "scale_tril at index 2"),
    ]:
        with pytest.raises(ik.InputError, match=words):
            ikt.mixture_log_prob(*inputs[:index], changed, *inputs[index + 1 :])
    assert ikt.mixture_log_prob(value, logits, loc, -tril, validate_args=False).isnan().all()


def test_a_component_of_weight_zero_is_left_out(device):
    value, logits, loc, tril = on(device, torch.float64, mixture_problem([20], 3, 2))
    logits[0] = -math.inf
    out, grad_value, *rest = with_gradients(ikt.mixture_log_prob, [value, logits, loc, tril])
    expected = with_gradients(torch_mixture, [value, logits[1:], loc[1:], tril[1:]])
    for result, wanted in zip([out, grad_value, *(one[1:] for one in rest)], expected, strict=True):
        assert_close(result, wanted)
    assert not any(gradient[0].any() for gradient in rest)


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_mixed_devices_are_named(other):
    value, logits, loc, tril = mixture_problem([3], 3, 2)
    with pytest.raises(ik.DeviceError, match=f"scale_tril is on {other} but loc is on cpu"):
        Ours(loc, scale_tril=tril.to(other))
    with pytest.raises(ik.DeviceError, match=f"value is on {other} but loc is on cpu"):
        Ours(loc, scale_tril=tril).log_prob(value.to(other))
    with pytest.raises(ik.DeviceError, match=f"logits is on {other} but value is on cpu"):
        ikt.mixture_log_prob(value, logits.to(other), loc, tril)


def test_threads_share_a_distribution(device):
    value, loc, tril = on(device, torch.float32, problem([8, 2000], [], [], 20))
    ours = Ours(loc, scale_tril=tril)
    with ThreadPoolExecutor(8) as pool:
        assert torch.equal(torch.stack(list(pool.map(ours.log_prob, value))), ours.log_prob(value))


@pytest.mark.gpu
@every_function
def test_graph_capture_on_a_side_stream(name):
    function, _, inputs = function_and_inputs("cuda", torch.float32, name)
    upstream = torch.ones_like(function(*inputs))
    with_gradients(function, inputs, upstream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = with_gradients(function, inputs, upstream)
    for tensor in inputs:
        tensor *= 2
    graph.replay()
    assert all(map(torch.equal, results, with_gradients(function, inputs, upstream)))


@pytest.mark.gpu
def test_gpu_memory_is_the_output_and_a_bounded_workspace():
    inputs = on("cuda", torch.float32, mixture_problem([1_000_000], 32, 16))
    value, _, loc, tril = inputs
    table = 4 * 32 * len(value)

    def peak(work):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    assert peak(lambda: density(Ours)(value[:, None], loc, tril)) < table + 2**21
    assert peak(lambda: ikt.mixture_log_prob(*inputs)) < table / 32 + 2**21
    loc.requires_grad_(), tril.requires_grad_()
    assert peak(lambda: ikt.mixture_log_prob(*inputs).sum().backward()) < table / 2
