"""The stand-ins have the originals' signatures, and work inside what people wrap them in."""

import importlib
import inspect
import logging

import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from support import relative_error

pytestmark = pytest.mark.filterwarnings("ignore")

ORIGINALS = {
    "torch.DataLoader": "torch.utils.data.DataLoader",
    "torch.RandomSampler": "torch.utils.data.RandomSampler",
    "torch.DistributedSampler": "torch.utils.data.DistributedSampler",
    "torch.random_split": "torch.utils.data.random_split",
    "torch.MultivariateNormal": "torch.distributions.MultivariateNormal",
    "pyro.MultivariateNormal": "pyro.distributions.MultivariateNormal",
    "pennylane.TorchLayer": "pennylane.qnn.TorchLayer",
    "gpytorch.RBFKernel": "gpytorch.kernels.RBFKernel",
    "gpytorch.MaternKernel": "gpytorch.kernels.MaternKernel",
    "gpytorch.MultiDeviceKernel": "gpytorch.kernels.MultiDeviceKernel",
}


def find(path):
    module, name = path.rsplit(".", 1)
    return getattr(importlib.import_module(module), name)


def assert_extends(ours, theirs):
    """Ours may add optional arguments, where no call of the original's would reach them."""
    own = inspect.signature(ours).parameters
    original = inspect.signature(theirs).parameters
    for place, (name, parameter) in enumerate(original.items()):
        assert (own[name].kind, own[name].default) == (parameter.kind, parameter.default), name
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert list(own).index(name) == place, name
    assert all(own[name].default is not own[name].empty for name in own.keys() - original.keys())


@pytest.mark.parametrize("name", ORIGINALS)
def test_signatures(name):
    pytest.importorskip(ORIGINALS[name].split(".")[0])
    ours, theirs = find(f"isokern.{name}"), find(ORIGINALS[name])
    if not inspect.isclass(ours):
        assert_extends(ours, theirs)
        return
    for method in (
        "__init__",
        "forward",
        "log_prob",
        "rsample",
        "expand",
        "set_epoch",
        "construct",
    ):
        if hasattr(theirs, method):
            assert_extends(getattr(ours, method), getattr(theirs, method))


@pytest.mark.parametrize(
    ("name", "sizes"), [("randperm", [5]), ("rand", [5]), ("randn", [5]), ("randint", [9, [5]])]
)
def test_draws_take_torchs_keywords(device, name, sizes):
    """torch's own have no signature to inspect."""
    expected = getattr(ikt, name)(*sizes, generator=ikt.Generator(1), dtype=torch.float64)
    keywords = {"layout": torch.strided, "pin_memory": False, "requires_grad": False}
    for library in (torch, ikt):
        for out in (torch.empty(0), torch.zeros(10)[::2]):
            out = out.to(device, torch.float64)
            generator = ikt.Generator(1) if library is ikt else None
            assert getattr(library, name)(*sizes, out=out, generator=generator, **keywords) is out
            assert out.shape == (5,)
            assert library is torch or torch.equal(out.cpu(), expected)
        assert getattr(library, name)(*sizes, dtype=torch.float32, requires_grad=True).requires_grad
        if device != "cpu":
            assert getattr(library, name)(*sizes, pin_memory=True).is_pinned()
    with pytest.raises(ik.InputError, match="but out is"):
        getattr(ikt, name)(*sizes, out=torch.empty(5), dtype=torch.float64)


def test_our_generator_serves_torchs_functions():
    generator = ikt.Generator(3)
    assert torch.equal(
        torch.rand(4, generator=generator),
        torch.rand(4, generator=torch.Generator().manual_seed(3)),
    )
    twins = generator.clone_state(), ikt.Generator().set_state(generator.get_state())
    draws = [[f(4, generator=one) for f in (torch.rand, ikt.rand)] for one in (generator, *twins)]
    assert all(torch.equal(torch.stack(one), torch.stack(draws[0])) for one in draws)


ORDERS = {
    "in order": lambda: {},
    "shuffled": lambda: {"shuffle": True, "generator": ikt.Generator(1)},
    "torch's sampler": lambda: {
        "sampler": torch.utils.data.RandomSampler(range(8), generator=torch.Generator())
    },
}


@pytest.mark.parametrize(
    ("every", "stop", "limit"), [(None, 4, None), (1, 6, None), (1, 4, None), (1, 3, 3)]
)
@pytest.mark.parametrize("order", ORDERS)
def test_lightning_resumes_with_the_batches_of_an_unbroken_run(tmp_path, order, every, stop, limit):
    lightning = pytest.importorskip("lightning")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def training_step(self, batch):
            self.seen.append((self.current_epoch, batch.tolist()))
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every
        )
        model = Model()
        lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            limit_train_batches=limit,
            callbacks=saver,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(
            model, ikt.DataLoader(range(8), batch_size=2, **ORDERS[order]()), ckpt_path=checkpoint
        )
        return model.seen

    unbroken = fit()
    resumed = fit(tmp_path / f"step={stop}.ckpt")
    assert [epoch for epoch, _ in resumed] == [epoch for epoch, _ in unbroken[stop:]]
    # From a checkpoint at an epoch's end, Lightning hands no state back to a loader.
    assert every is None or resumed == unbroken[stop:]


@pytest.mark.parametrize("seedable", [False, True])
def test_accelerate_prepares_a_shuffling_loader(seedable):
    accelerate = pytest.importorskip("accelerate")
    settings = accelerate.DataLoaderConfiguration(use_seedable_sampler=seedable)
    loader = accelerate.Accelerator(cpu=True, dataloader_config=settings).prepare(
        ikt.DataLoader(range(50), 8, shuffle=True, generator=ikt.Generator(6))
    )
    epochs = [torch.cat(list(loader)).tolist() for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(50))
    assert seedable or epochs == [ik.random.permutation(50, 6, e).tolist() for e in range(2)]


def test_a_pyro_model_trains_as_with_pyros_class():
    pyro = pytest.importorskip("pyro")
    rows = torch.randn(20, 2, generator=torch.Generator().manual_seed(0)) + 1

    def losses(normal):
        def model():
            loc = pyro.sample("loc", normal(torch.zeros(2), torch.eye(2)))
            with pyro.plate("rows", 20):
                pyro.sample("x", normal(loc, torch.eye(2)).mask(rows[:, 0] > 0), obs=rows)

        def guide():
            factor = pyro.param(
                "factor", torch.eye(2), torch.distributions.constraints.lower_cholesky
            )
            pyro.sample("loc", normal(pyro.param("mean", torch.zeros(2)), scale_tril=factor))

        pyro.clear_param_store()
        pyro.set_rng_seed(0)
        svi = pyro.infer.SVI(
            model, guide, pyro.optim.SGD({"lr": 0.01}), pyro.infer.TraceMeanField_ELBO()
        )
        return torch.tensor([svi.step() for _ in range(5)])

    ours, theirs = find("isokern.pyro.MultivariateNormal"), pyro.distributions.MultivariateNormal
    assert relative_error(losses(ours), losses(theirs)) < 1e-5
