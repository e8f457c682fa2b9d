import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import isokern as ik
from gp_support import KERNELS, reference_kernel
from support import TOLERANCE, relative_error

DTYPES = ("float32", "float64")


def problem(m, n, d, columns, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(size=shape).astype(dtype) for shape in ((m, d), (n, d), (n, columns))]
    return *arrays, np.sqrt(d) * rng.uniform(0.7, 1.5, d).astype(dtype)


def product(device, x1, x2, v, *arguments, **options):
    tensors = [torch.from_numpy(array).to(device) for array in (x1, x2, v)]
    out = ik.gp.kernel_matmul(*tensors, *arguments, **options)
    assert (out.device, out.dtype) == (tensors[0].device, tensors[0].dtype)
    return out.cpu().numpy()


def reference(x1, x2, v, kernel, lengthscale, outputscale=1.0):
    x1, x2, v, lengthscale = (np.float64(array) for array in (x1, x2, v, lengthscale))
    return reference_kernel(kernel, lengthscale, outputscale)(x1, x2) @ v


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_sizes_around_every_tile_edge(backend, kernel, dtype):
    shapes = [(m, 70, 3, 5) for m in (1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257)]
    shapes += [(37, n, 2, 3) for n in (1, 3, 4, 5, 63, 64, 65, 127, 128, 129, 1024, 1025, 8193)]
    shapes += [(37, 70, d, 2) for d in (1, 9, 12, 13, 28, 29, 64, 65, 188, 189, 300)]
    shapes += [(37, 70, 3, c) for c in (1, 2, 4, 7, 8, 9, 16, 17, 32, 33, 128, 129)]
    shapes += [(37, 200, 70, c) for c in (1, 4, 5, 17)]
    shapes += [(131, 200, d, 1) for d in (1, 2, 3, 4, 5, 13)] + [(513, 1100, 3, 1)]
    shapes += [(131, n, d, c) for n, d, c in ((64, 16, 9), (64, 17, 4), (1, 1024, 1), (9, 5, 5))]
    for shape in shapes:
        x1, x2, v, lengthscale = problem(*shape, dtype)
        out = product(backend, x1, x2, v, kernel, lengthscale, 1.7)
        expected = reference(x1, x2, v, kernel, lengthscale, 1.7)
        assert relative_error(out, expected) < TOLERANCE[dtype], shape


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2100, 5, 16), (2100, 5, 1), (2100, 3, 1), (50, 5, 3)])
def test_a_rows_bits_ignore_its_batch_threads_and_devices(backend, shape, dtype):
    x1, x2, v, lengthscale = problem(333, *shape, dtype)
    whole = product(backend, x1, x2, v, "matern32", lengthscale)
    for threads, rows in [(1, slice(7, 8)), (3, slice(100, 333)), (2, slice(None, None, -1))]:
        ik.set_num_threads(threads)
        part = product(backend, x1[rows].copy(), x2, v, "matern32", lengthscale)
        assert np.array_equal(part, whole[rows])
    for count in (1, 2, 7):
        shared = ik.gp.kernel_matmul(x1, x2, v, "matern32", lengthscale, devices=[backend] * count)
        assert np.array_equal(shared, whole)
    x1[0] = 1e30
    beside_outlier = product(backend, x1, x2, v, "matern32", lengthscale)
    assert np.array_equal(beside_outlier[1:], whole[1:])
    assert not beside_outlier[0].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_more_rows_than_one_launch_takes(device, dtype):
    x1, x2, v, lengthscale = problem(2**17 + 77, 70, 2, 3, dtype)
    out = product(device, x1, x2, v, "rbf", lengthscale)
    assert relative_error(out, reference(x1, x2, v, "rbf", lengthscale)) < TOLERANCE[dtype]


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "float64"), (0, "float32")])
def test_timestamps_keep_their_digits(device, offset, dtype):
    steps = np.arange(50_000.0)[:, None]
    v = np.random.default_rng(0).normal(size=(50_000, 2)).astype(dtype)
    x = (offset + steps).astype(dtype)
    out = product(device, x[::199].copy(), x, v, "matern52", 5.0)
    assert (
        relative_error(out, reference(steps[::199], steps, v, "matern52", 5.0)) < TOLERANCE[dtype]
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("span", [90, 300, 1e30])
def test_spans_on_both_sides_of_the_centring_limit(backend, kernel, span):
    x, _, v, _ = problem(400, 400, 2, 3)
    x[:, 0] = 1000 + np.linspace(0, 1, 400) * span
    expected = reference(x, x, v, kernel, 1.0)
    assert relative_error(product(backend, x, x, v, kernel), expected) < 1e-5
    assert relative_error(product(backend, x, x, v[:, 0], kernel), expected[:, 0]) < 1e-5


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_near_pairs_far_from_the_centre(backend, kernel, dtype):
    """Expanded distances would lose these, on either side of the radius where they stop."""
    rng = np.random.default_rng(0)
    for d, radius in itertools.product((2, 20), (0.001, 6, 18, 24, 37, 48, 70)):
        centres = rng.normal(size=(20, d))
        centres *= radius / np.linalg.norm(centres, axis=1, keepdims=True)
        offsets = rng.normal(size=(5, 40, d)) * np.array([0, 1e-5, 1e-3, 0.1, 0.3])[:, None, None]
        x = (np.r_[centres, -centres] + offsets).reshape(-1, d).astype(dtype)
        v = rng.normal(size=(200, 3)).astype(dtype)
        error = relative_error(product(backend, x, x, v, kernel), reference(x, x, v, kernel, 1.0))
        assert error < TOLERANCE[dtype], (d, radius)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_outside_the_points_keep_their_own_digits(backend, dtype):
    _, x2, v, _ = problem(0, 300, 3, 1, dtype)
    x1 = np.outer([5, 10, 20, 1e4, 1e18], [0.6, -0.8, 0]).astype(dtype)
    out = product(backend, x1, x2, abs(v), "matern32", 1.0)
    expected = reference(x1, x2, abs(v), "matern32", 1.0)
    np.testing.assert_allclose(out, expected, rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_derivative_around_every_tile_edge(backend, kernel):
    shapes = [(m, n, 3, 2) for m, n in ((1, 15), (33, 17), (129, 65), (64, 1100))]
    shapes += [(37, 70, d, c) for d, c in ((1, 1), (7, 4), (11, 5), (12, 16), (15, 17), (31, 3))]
    for shape, spread in itertools.product(shapes, (0, 1e4)):
        x1, x2, v, lengthscale = problem(*shape, "float64")
        x2[0] += spread  # too wide for tensor cores
        u = np.random.default_rng(1).normal(size=(len(x1), v.shape[1]))
        _, slopes = reference_kernel(kernel, lengthscale, 1.7).k2(np.r_[x1, x2], eval_gradient=True)
        expected = 1.7 * np.einsum("ij,ijk->k", u @ v.T, slopes[: len(x1), len(x1) :])
        found = ik.gp.kernel_matmul_backward(x1, x2, v, u, kernel, lengthscale, 1.7, [backend])
        assert relative_error(found, expected) < 1e-10, shape


def test_a_long_sum_of_one_sign_does_not_drift(device):
    x1, x2, _, _ = problem(20, 400_000, 2, 1)
    v = np.ones((400_000, 1), "float32")
    assert (
        relative_error(product(device, x1, x2, v, "rbf", 9), reference(x1, x2, v, "rbf", 9)) < 2e-6
    )


def test_strides(device):
    x1, x2, v, lengthscale = problem(90, 75, 6, 8, "float64")
    a, b, c = (torch.from_numpy(array).to(device) for array in (x1, x2, v))
    views = a[::2, ::2], b.T.contiguous().T[:, 1::2], c[:1, ::4].expand(75, 2)
    expected = reference(*(view.cpu().numpy() for view in views), "rbf", lengthscale[:3])
    for devices in (None, [device]):
        out = ik.gp.kernel_matmul(*views, "rbf", lengthscale[:3], devices=devices)
        assert relative_error(out, expected) < 1e-10


@given(
    st.integers(0, 70),
    st.integers(0, 300),
    st.integers(1, 12),
    st.integers(0, 20),
    st.sampled_from(KERNELS),
)
def test_any_shape_of_reversed_numpy_views(m, n, d, columns, kernel):
    x1, x2, v, lengthscale = problem(m, n, d, columns, "float64")
    out = ik.gp.kernel_matmul(x1[::-1], x2[::-1], v[::-1, ::-1], kernel, lengthscale)
    assert relative_error(out[::-1, ::-1], reference(x1, x2, v, kernel, lengthscale)) < 1e-10


def test_vectors_lists_and_empty_batches(device):
    assert ik.gp.kernel_matmul([0, 1], [0], [2], "rbf") == pytest.approx([2, 2 * np.exp(-0.5)])
    assert product(device, *problem(0, 5, 2, 3)[:3]).shape == (0, 3)
    assert np.array_equal(product(device, *problem(4, 0, 2, 3)[:3]), np.zeros((4, 3)))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("points", [60, 70])
@pytest.mark.parametrize("which", range(3))
def test_a_value_that_is_not_finite_is_named(device, which, points, shared):
    arrays = problem(50, points, 3, 2)[:3]
    arrays[which][[41, 17], 1] = np.nan, np.inf
    with pytest.raises(ik.InputError, match=f"{('x1', 'x2', 'v')[which]} has .* row 17"):
        product(device, *arrays, devices=[device] if shared else None)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel", KERNELS)
def test_unvalidated_values_spoil_only_what_depends_on_them(device, kernel, dtype):
    shapes = (60, 6, 1), (60, 6, 3), (70, 3, 1), (70, 6, 1), (70, 6, 3)
    for shape, which in itertools.product(shapes, range(3)):
        *arrays, lengthscale = problem(50, *shape, dtype)
        expected = product(device, *arrays, kernel, lengthscale)
        arrays[which][[40, 16], 0] = np.nan, np.inf
        expected[([16, 40], ..., (..., 0))[which]] = np.nan
        scales = torch.from_numpy(lengthscale).to(device)
        out = product(device, *arrays, kernel, scales, validate_args=False)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x2": np.ones((5, 3))}, "same columns"),
        ({"v": np.ones(6)}, "v has 6 rows"),
        ({"x1": np.ones((2, 2, 2))}, "x1 has shape"),
        ({"x1": 1.0}, "x1 has shape"),
        ({"x1": [["a", "b"]]}, "x1 must be an array of real"),
        ({"v": np.ones(5) * 1j}, "v must be an array of real"),
        ({"kernel": "gauss"}, "unknown kernel 'gauss'"),
        ({"lengthscale": [1, 2, 3]}, "3 values for 2 inputs"),
        ({"lengthscale": 0}, "lengthscale must be positive"),
        ({"outputscale": -1}, "outputscale is -1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"x1": np.ones((4, 2)), "x2": np.ones((5, 2)), "v": np.ones(5), **change}
    with pytest.raises(ik.InputError, match=message):
        ik.gp.kernel_matmul(**arguments)


@pytest.mark.gpu
def test_mixed_devices_are_named():
    x = torch.ones(4, 2)
    with pytest.raises(ik.DeviceError, match="x2 is on cpu but x1 is on cuda:0"):
        ik.gp.kernel_matmul(x.cuda(), x, x)


@pytest.mark.gpu
def test_a_graph_captures_the_product():
    x1, x2, v, lengthscale = problem(200, 300, 3, 4)
    a, b, c = (torch.from_numpy(array).cuda() for array in (x1, x2, v))
    eager = ik.gp.kernel_matmul(a, b, c, "matern52", lengthscale)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ik.gp.kernel_matmul(a, b, c, "matern52", lengthscale)
    c *= 2
    graph.replay()
    assert torch.equal(out, 2 * eager)
