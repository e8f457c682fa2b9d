import warnings

import pytest
import torch

from gp_support import wavy
from support import relative_error, run_python

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # of torch.jit, inside GPyTorch
    gpytorch = pytest.importorskip("gpytorch")
    import isokern.gpytorch as ikg

kernels, settings = gpytorch.kernels, gpytorch.settings


class Model(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def train_and_predict(kernel, device, rows=500):
    x, y, points = (torch.tensor(a, device=device) for a in (*wavy(rows, 3), wavy(30, 3, 1)[0]))
    model = Model(x, y, kernel).to(device, torch.float64)
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    descent = torch.optim.SGD(model.parameters(), lr=0.5)
    torch.manual_seed(0)
    with (
        settings.max_cholesky_size(100),
        settings.min_preconditioning_size(100),
        settings.max_preconditioner_size(100),
        settings.cg_tolerance(1e-4),
        settings.eval_cg_tolerance(1e-4),
    ):
        for _ in range(2):
            descent.zero_grad()
            (-objective(model(x), y)).backward()
            descent.step()
        with torch.no_grad():
            posterior = model.eval()(points)
            values = [p.flatten() for p in model.parameters()]
            return torch.cat([*values, posterior.mean, posterior.stddev])


def scaled_rbf():
    return kernels.ScaleKernel(kernels.RBFKernel())


def summed():
    rough = kernels.MaternKernel(1.5, ard_num_dims=2, active_dims=[2, 0])
    return kernels.ScaleKernel(rough) + kernels.RBFKernel(active_dims=[1])


@pytest.mark.parametrize("make", [scaled_rbf, summed])
def test_the_multi_device_model_trains_and_predicts_like_gpytorchs(device, make):
    base = make()
    ours = ikg.MultiDeviceKernel(base, [device, "cpu", device], output_device=torch.device(device))
    assert ours.module is ours.base_kernel is base
    assert relative_error(train_and_predict(ours, device), train_and_predict(make(), device)) < 1e-3


@pytest.mark.parametrize("nu", [None, 0.5, 1.5, 2.5])
def test_batches_entries_and_all_gradients(device, nu):
    options = {"ard_num_dims": 3, "batch_shape": torch.Size([2]), **({"nu": nu} if nu else {})}
    name = "MaternKernel" if nu else "RBFKernel"
    ours, theirs = (getattr(m, name)(**options).to(device, torch.float64) for m in (ikg, kernels))
    torch.manual_seed(0)
    theirs.lengthscale = 0.5 + torch.rand(2, 1, 3).to(device)
    ours.load_state_dict(theirs.state_dict())
    x1, x2, v = (
        torch.randn(s, dtype=torch.float64, device=device, requires_grad=True)
        for s in ((9, 3), (2, 7, 3), (7, 18))
    )
    found = []
    for kernel in (ours, theirs):
        matrix = kernel(x1, x2).evaluate_kernel()
        parts = [matrix @ v, matrix.to_dense(), matrix[1, 2:5].to_dense(), matrix[:, 3]]
        parts += [matrix[[0, 1], [4, 2], [6, 0]], kernel(x1[:7], x2, diag=True), matrix.mT @ x1]
        values = torch.cat([part.flatten() for part in parts])
        found.append(
            [values, *torch.autograd.grad(values.sin().sum(), [x1, x2, v, kernel.raw_lengthscale])]
        )
    for result, expected in zip(*found, strict=True):
        assert relative_error(result, expected) < 1e-9


def test_another_kernel_works_but_says_that_it_is_dense():
    x = torch.rand(8, 2)
    with pytest.warns(RuntimeWarning, match="RQKernel has no fused form"):
        dense = ikg.MultiDeviceKernel(kernels.RQKernel(), ["cpu", "cpu"])(x).to_dense()
    assert torch.allclose(dense, kernels.RQKernel()(x).to_dense())


def test_memory_is_linear():
    """The matrix alone would take 549 MiB."""
    code = """
import resource, gpytorch, torch, isokern.gpytorch as ikg
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
x = torch.rand(12_000, 2)
class Model(gpytorch.models.ExactGP):
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))
model = Model(x, x[:, 0], gpytorch.likelihoods.GaussianLikelihood())
base = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
model.kernel, before = ikg.MultiDeviceKernel(base, ["cpu", "cpu"]), peak()
with gpytorch.settings.max_preconditioner_size(100):
    gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), x[:, 0]).backward()
    with torch.no_grad():
        assert (model.eval()(x[:5] + 0.01).mean - x[:5, 0]).abs().max() < 0.05
print(peak() - before)"""
    assert float(run_python(code)) < 300


@pytest.mark.parametrize(("nu", "curvature"), [(None, 4), (1.5, 12), (2.5, 20 / 3)])
def test_second_derivatives_where_points_meet(nu, curvature):
    kernel = ikg.MaternKernel(nu) if nu else ikg.RBFKernel()
    kernel.lengthscale = 0.5
    for entry in (
        lambda a, b: kernel(a, b).to_dense(),
        lambda a, b: kernel(a, b, diag=True),
        lambda a, b: kernel(a, b) @ torch.ones(1, 1),
    ):
        a, b = (torch.full((1, 1), 0.3, requires_grad=True) for _ in range(2))
        (by_a,) = torch.autograd.grad(entry(a, b).sum(), a, create_graph=True)
        assert torch.autograd.grad(by_a.sum(), b)[0].item() == pytest.approx(curvature, rel=1e-5)


def test_the_hessian_of_a_posterior_mean_is_gpytorchs(device):
    x, y = (torch.tensor(a, device=device) for a in wavy(40, 2))

    def hessian(kernel):
        model = Model(x, y, kernel).to(device, torch.float64).eval()
        with settings.max_eager_kernel_size(0):
            return torch.autograd.functional.hessian(lambda p: model(p).mean.sum(), x[:2] + 0.1)

    assert relative_error(hessian(ikg.RBFKernel()), hessian(kernels.RBFKernel())) < 1e-8


def test_a_matrix_made_without_gradients_has_none():
    x = torch.rand(3, 2, requires_grad=True)
    with torch.no_grad():
        matrix = ikg.RBFKernel()(x)
    assert not matrix.to_dense().requires_grad
