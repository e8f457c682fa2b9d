"""Densities, factors and gradients against float64 torch, on every back end."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import isokern as ik
import isokern.torch as ikt
from mvn_support import (
    assert_close,
    assert_matches,
    both_dtypes,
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

ours = density(ikt.MultivariateNormal)

# Below, at and above each register, panel and warp size.
DIMENSIONS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 27, 32, 33, 48, 64, 65, 132]
REGIMES = {
    "one matrix": ([131], [], []),
    "a mean per row": ([131], [131], []),
    "states": ([67, 1], [5], [5]),
    "states with a mean per row": ([21, 1], [21, 3], [3]),
    "states first": ([35], [3, 1], [3, 1]),
    "a matrix per row": ([37], [37], [37]),
    "few rows per matrix": ([3, 19], [19], [19]),
}


@both_dtypes
@pytest.mark.parametrize("regime", REGIMES)
def test_every_dimension(backend, dtype, regime):
    for d in DIMENSIONS:
        assert_matches(ours, torch_density(), on(backend, dtype, problem(*REGIMES[regime], d)))


@both_dtypes
@pytest.mark.parametrize("d", [3, 16, 24])
def test_every_row_count(backend, dtype, d):
    for rows in [1, 2, 7, 8, 9, 15, 16, 17, 19, 20, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1025]:
        assert_matches(ours, torch_density(), on(backend, dtype, problem([rows], [], [], d)))
    for states in [1, 2, 4, 15, 16, 17, 33, 129, 300]:
        inputs = problem([20 if backend == "cpu" else 65, 1], [states], [states], d)
        assert_matches(ours, torch_density(), on(backend, dtype, inputs))


@both_dtypes
@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix"])
def test_factors_of_every_size(backend, dtype, form):
    for d in DIMENSIONS:
        inputs = on(backend, dtype, problem([4, 1], [], [21 if d < 40 else 2], d, form))
        assert_matches(density(ikt.MultivariateNormal, form), torch_density(form), inputs)
        factor = ikt.MultivariateNormal(inputs[1], **{form: inputs[2]}).scale_tril
        assert torch.equal(factor, factor.tril())


@both_dtypes
@pytest.mark.parametrize(
    ("d", "form"), [(258, "precision_matrix"), (1024, "covariance_matrix"), (2048, "scale_tril")]
)
def test_large_dimensions(device, dtype, d, form):
    inputs = on(device, dtype, problem([19], [], [], d, form))
    assert_matches(density(ikt.MultivariateNormal, form), torch_density(form), inputs)


@both_dtypes
@pytest.mark.parametrize(
    "shapes",
    [
        ([1_300_001], [], [], 3),
        ([40_001, 1], [8], [8], 16),
        ([160_001, 1], [160_001, 4], [4], 8),
        ([520_001], [], [520_001], 2),
        ([3, 25_001], [25_001], [], 64),
    ],
    ids=str,
)
def test_gradients_over_several_chunks(device, dtype, shapes):
    assert_matches(ours, torch_density(), on(device, dtype, problem(*shapes)))


@both_dtypes
def test_mixtures(backend, dtype):
    shapes = [([70], 3, d) for d in DIMENSIONS]
    shapes += [([33], components, 4) for components in (2, 5, 63, 64, 65, 129, 200)]
    if backend != "cpu":  # too many components for a warp each
        shapes += [([70], 33, d) for d in DIMENSIONS]
    shapes += [([], 3, 5), ([1], 3, 20), ([257], 4, 2), ([3, 5, 7], 4, 3)]
    for shape in shapes:
        inputs = on(backend, dtype, mixture_problem(*shape))
        expected = with_gradients(torch_mixture, [tensor.cpu().double() for tensor in inputs])
        results = with_gradients(ikt.mixture_log_prob, inputs)
        # The logits' gradient is a difference of larger sums, and float32 torch loses as much.
        for result, wanted, slack in zip(results, expected, (1, 1, 4, 1, 1), strict=True):
            assert_close(result, wanted, slack)


def test_mixture_over_several_chunks(device):
    inputs = on(device, torch.float32, mixture_problem([100_003], 12, 8))
    assert_matches(ikt.mixture_log_prob, torch_mixture, inputs)


def test_mixture_of_one_component_is_its_density(backend):
    value, logits, loc, tril = on(backend, torch.float64, mixture_problem([40], 1, 6))
    out, grad_value, grad_logits, grad_loc, grad_tril = with_gradients(
        ikt.mixture_log_prob, [value, logits, loc, tril]
    )
    expected = with_gradients(ours, [value, loc, tril])
    for result, wanted in zip([out, grad_value, grad_loc, grad_tril], expected, strict=True):
        assert_close(result, wanted)
    assert grad_logits.item() == 0


def scattered(tensor, layout):
    """The same values at other strides, with NaN in the gaps."""
    if layout == "transposed":
        order = list(range(tensor.ndim))[::-1]
        return tensor.permute(order).contiguous().permute(order)
    if layout == "by columns" and tensor.ndim > 1:
        return tensor.mT.contiguous().mT
    width = tensor.shape[-1]
    room = tensor.new_full((*tensor.shape[:-1], 2 * width + 4), math.nan)
    part = {"spaced": slice(0, 2 * width, 2), "shifted": slice(1, width + 1)}
    return room[..., part.get(layout, slice(width))].copy_(tensor)


@both_dtypes
@pytest.mark.parametrize("layout", ["transposed", "by columns", "spaced", "shifted", "padded"])
def test_strides_change_no_bit(backend, dtype, layout):
    for d in (3, 8, 16, 36):
        cases = [(ours, problem(*shapes, d)) for shapes in REGIMES.values()]
        cases.append((ikt.mixture_log_prob, mixture_problem([5, 9], 3, d)))
        form = "covariance_matrix"
        cases.append((density(ikt.MultivariateNormal, form), problem([19], [], [19], d, form)))
        for function, inputs in cases:
            inputs = on(backend, dtype, inputs)
            expected = with_gradients(function, inputs)
            results = with_gradients(function, [scattered(one, layout) for one in inputs])
            assert torch.equal(results[0], expected[0])
            assert torch.equal(results[1], expected[1]) or inputs[0].ndim == 2
            for result, wanted in zip(results, expected, strict=True):
                assert_close(result, wanted)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    lengths=st.lists(st.sampled_from([1, 2, 9, 33]), max_size=4).filter(
        lambda x: math.prod(x) < 3000
    ),
    d=st.sampled_from([1, 4, 6, 18]),
    data=st.data(),
)
def test_any_broadcast_and_any_subset_of_gradients(device, lengths, d, data):
    def batch():
        kept = [length if data.draw(st.booleans()) else 1 for length in lengths]
        return kept[data.draw(st.integers(0, len(kept))) :]

    inputs = problem(batch(), batch(), batch(), d)
    expected = with_gradients(torch_density(), inputs)
    wanted = data.draw(st.lists(st.integers(0, 2), min_size=1, unique=True))
    inputs = on(device, torch.float64, inputs)
    chosen = [inputs[index].requires_grad_() for index in wanted]
    out = ours(*inputs)
    assert_close(out, expected[0])
    gradients = torch.autograd.grad(out, chosen, normal(*out.shape, seed=9).float().to(out))
    for index, gradient in zip(wanted, gradients, strict=True):
        assert_close(gradient, expected[1 + index])


@both_dtypes
@every_form
@pytest.mark.parametrize("d", [1, 3, 8, 11, 16, 19, 40, 150])
def test_a_row_has_the_same_bits_in_every_regime(backend, dtype, form, d):
    rows, states = 70 if d < 100 else 35, 4
    value, loc, matrix = on(backend, dtype, problem([rows], [states], [states], d, form))
    function = density(ikt.MultivariateNormal, form)
    upstream = normal(rows)

    table = function(value[:, None], loc, matrix)
    shared = with_gradients(function, [value, loc[2], matrix[2]], upstream)
    copies = [value, loc[2].repeat(rows, 1), matrix[2].repeat(rows, 1, 1)]
    separate = with_gradients(function, copies, upstream)
    assert torch.equal(table[:, 2], shared[0])
    assert torch.equal(separate[0], shared[0])
    assert torch.equal(separate[1], shared[1])
    assert torch.equal(
        function(*[one.repeat(4, *[1] * (one.ndim - 1)) for one in copies])[:rows], shared[0]
    )
    for row in (0, 33):
        alone = with_gradients(function, [value[row], loc[2], matrix[2]], upstream[row])
        for result, batch in zip(alone, separate, strict=True):
            assert torch.equal(result, batch[row])


@both_dtypes
@pytest.mark.parametrize(("states", "d"), [(3, 2), (140, 5), (6, 24)])
def test_a_row_against_states_ignores_its_batch_and_the_threads(backend, dtype, states, d):
    rows = 3001
    value, logits, loc, tril = on(backend, dtype, mixture_problem([rows], states, d))
    cases = [
        (lambda x: ours(x[:, None], loc, tril), normal(rows, states)),
        (lambda x: ikt.mixture_log_prob(x, logits, loc, tril), normal(rows)),
    ]
    for function, upstream in cases:
        ik.set_num_threads(3)
        whole = with_gradients(function, [value], upstream)
        ik.set_num_threads(1)
        for part in (slice(0, 1), slice(1234, 1241), slice(17, rows)):
            results = with_gradients(function, [value[part]], upstream[part])
            for result, batch in zip(results, whole, strict=True):
                assert torch.equal(result, batch[part])


def test_sums_over_a_batch_repeat(device):
    inputs = on(device, torch.float32, problem([30_000, 1], [6], [6], 7))
    ik.set_num_threads(1)
    first = with_gradients(ours, inputs)
    ik.set_num_threads(4)
    assert all(map(torch.equal, with_gradients(ours, inputs), first))


@pytest.mark.parametrize("d", [3, 16, 64])
def test_large_means_keep_float32_accuracy(backend, d):
    for shapes in REGIMES.values():
        value, loc, tril = problem(*shapes, d)
        inputs = on(backend, torch.float32, [value + 1e4, loc + 1e4, tril])
        assert_matches(ours, torch_density(), inputs)
    value, logits, loc, tril = mixture_problem([99], 4, d)
    inputs = on(backend, torch.float32, [value + 1e4, logits, loc + 1e4, tril])
    assert_close(ikt.mixture_log_prob(*inputs), torch_mixture(*on("cpu", torch.float64, inputs)))


@both_dtypes
def test_any_scale(backend, dtype):
    for scale in (1e-30, 0.7, 1e30):
        value, loc, tril = problem([20], [], [20], 9)
        inputs = on(backend, dtype, [value * scale, loc * scale, tril * scale])
        assert_close(ours(*inputs), torch_density()(*on("cpu", torch.float64, inputs)))


@both_dtypes
@pytest.mark.parametrize("d", [2, 13, 40])
@pytest.mark.parametrize("own_matrix", [False, True])
def test_extreme_rows_stay_in_their_row(backend, dtype, d, own_matrix):
    value, loc, tril = on(backend, dtype, problem([70], [], [70] if own_matrix else [], d))
    logits = value.new_zeros(2)
    functions = [lambda x: density(ikt.MultivariateNormal, validate_args=False)(x, loc, tril)]
    if not own_matrix:
        pair = [torch.stack([one, 2 * one]) for one in (loc, tril)]
        functions.append(lambda x: ikt.mixture_log_prob(x, logits, *pair))
    changed = value.clone()
    changed[3, 0], changed[68, -1], changed[20] = math.inf, -math.inf, torch.finfo(dtype).max
    changed[9, 1] = math.nan
    for function in functions:
        expected = function(value)
        expected[[3, 20, 68]], expected[9] = -math.inf, math.nan
        torch.testing.assert_close(function(changed), expected, rtol=0, atol=0, equal_nan=True)


@both_dtypes
@every_form
@pytest.mark.parametrize("d", [3, 40, 83])
def test_the_first_bad_matrix_is_named(backend, dtype, form, d):
    flaws = [(0, 0, -1.0), (d - 1, d - 1, 0.0), (d - 1, 0, math.nan), (1, 1, math.inf)]
    for i, j, entry in [*flaws, (0, d - 1, 9.0)]:
        value, loc, matrix = on(backend, dtype, problem([9, 1], [], [35], d, form))
        matrix[[7, 30], i, j] = entry
        with pytest.raises(ik.InputError, match=f"{form} at index 7 is not"):
            ikt.MultivariateNormal(loc, **{form: matrix})
        ignored = j < i if form == "precision_matrix" else j > i  # as in torch
        for rows in (value, value[0]):
            out = density(ikt.MultivariateNormal, form, validate_args=False)(rows, loc, matrix)
            for is_nan in out.isnan().reshape(-1, 35):
                assert is_nan.nonzero().flatten().tolist() == ([] if ignored else [7, 30])


def test_rounding_asymmetry_is_averaged(backend):
    for d in (6, 83):
        matrix = matrices([18], d, "covariance_matrix")
        skew = 1e-6 * normal(18, d, d).clamp(-1, 1)
        skewed = (matrix + skew - skew.mT).to(backend)
        factor = ikt.MultivariateNormal(skewed.new_zeros(d), skewed).scale_tril
        assert_close(factor, torch.linalg.cholesky(matrix))


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix"])
def test_without_validation_one_triangle_is_read_as_in_torch(backend, form):
    for d in (2, 6, 33, 83, 130):
        matrix, value = matrices([18], d, form) + 1e-4 * normal(18, d, d), normal(18, d)
        ours, theirs = (
            with_gradients(
                density(kind, form, validate_args=False),
                [value.to(where), value.new_zeros(d).to(where), matrix.to(where)],
            )
            for kind, where in (
                (ikt.MultivariateNormal, backend),
                (torch.distributions.MultivariateNormal, "cpu"),
            )
        )
        for result, expected in zip(ours, theirs, strict=True):
            assert_close(result, expected)
    ones, matrix = (
        torch.ones(2, device=backend),
        torch.tensor([[2, 0.5], [0.5001, 1]], device=backend),
    )
    out = ikt.MultivariateNormal(0 * ones, matrix, validate_args=False).log_prob(ones)
    assert out.item() == pytest.approx(-2.6891, abs=1e-4)


@every_form
def test_empty_batches(device, form):
    function = density(ikt.MultivariateNormal, form)
    for shapes in [([0], [], []), ([4, 1], [0], [0]), ([0, 1], [3], [3])]:
        inputs = on(device, torch.float32, problem(*shapes, 3, form))
        out, *gradients = with_gradients(function, inputs)
        assert out.shape == torch.broadcast_shapes(*shapes)
        for gradient, tensor in zip(gradients, inputs, strict=True):
            assert torch.equal(gradient, torch.zeros_like(tensor))
    inputs = on(device, torch.float32, mixture_problem([0], 3, 2))
    out, *gradients = with_gradients(ikt.mixture_log_prob, inputs)
    assert out.shape == (0,)
    assert not any(gradient.any() for gradient in gradients)


@pytest.mark.gpu
@both_dtypes
@pytest.mark.parametrize("d", [3, 8, 11, 16, 19])
def test_a_long_table_has_the_bits_of_its_columns(dtype, d):
    _, loc, tril = on("cuda", dtype, problem([], [2, 1, 5], [2, 1, 5], d))
    value = torch.randn(2, 700_001, 1, d, dtype=dtype, device="cuda")
    value[1, 600_000, 0, 0] = math.inf
    table = ours(value, loc, tril)
    for half, state in (0, 0), (1, 4):
        column = ours(value[half, :, 0], loc[half, 0, state], tril[half, 0, state])
        assert torch.equal(table[half, :, state], column)


@pytest.mark.gpu
@pytest.mark.parametrize(("d", "own_matrix"), [(3, False), (32, False), (24, True)])
def test_more_than_2_to_the_31_elements(d, own_matrix):
    if torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    rows = 2**31 // (d * d if own_matrix else d) + 1001
    _, loc, tril = on("cuda", torch.float32, problem([], [], [], d))
    value = torch.randn(rows, d, device="cuda", requires_grad=True)
    out = ours(value, loc, tril.repeat(rows, 1, 1) if own_matrix else tril)
    (gradient,) = torch.autograd.grad(out.sum(), value)
    for part in (slice(0, 2000), slice(-2000, None)):
        expected = with_gradients(ours, [value[part], loc, tril], torch.ones(2000))
        assert torch.equal(out[part], expected[0])
        assert torch.equal(gradient[part], expected[1])
    del out, gradient, value
    torch.cuda.empty_cache()
