"""The delta rule's front ends: torch's machinery, NumPy, and the errors."""

import numpy as np
import pytest
import torch

import attention_support
import isokern as ik
import isokern.torch as ikt
from attention_support import everything
from delta_support import attend, problem, recurrence, step_arguments
from support import relative_error

NAMES = ("q", "k", "v", "beta", "log_decay", "initial_state")


def as_function(arguments):
    names = [name for name in NAMES if name in arguments]

    def function(*tensors):
        return attend(**arguments | dict(zip(names, tensors, strict=True)))

    return function, [arguments[name].requires_grad_() for name in names]


@pytest.mark.parametrize("variant", ["constant", "kda", "gla"])
def test_forward_mode_and_second_derivatives(device, variant):
    arguments = problem(device, torch.float64, (1, 19, 1, 2, 2, 3), variant, bounds=[0, 2, 19])
    function, tensors = as_function(arguments)
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize("variant", ["gated", "kda"])
def test_torch_func(device, variant):
    arguments = problem(device, torch.float32, (1, 70, 2, 4, 4, 3), variant)
    arguments["log_decay"][:, 30] = -torch.inf
    found, expected = (
        torch.func.grad(lambda k, f=f: f(**arguments | {"k": k})[0].square().sum())(arguments["k"])
        for f in (attend, recurrence)
    )
    assert relative_error(found, expected) < 1e-5


def test_a_step_has_gradients(device):
    def by_a_step(**arguments):
        out, state = ikt.delta_attention_step(**step_arguments(arguments, 0))
        return out[:, None], state

    arguments = problem(device, torch.float32, (2, 1, 1, 2, 8, 6), "kda")
    attention_support.assert_agrees(arguments, by_a_step, recurrence)


def test_autocast_lowers_q_k_and_v_alone(device):
    arguments = problem(device, torch.float32, (1, 20, 1, 2, 8, 6), "gated")
    with torch.autocast(torch.device(device).type, torch.bfloat16):
        found = attend(**arguments)
    expected = attend(**arguments | {name: arguments[name].bfloat16() for name in "qkv"})
    assert all(map(torch.equal, found, expected))


def test_compile(device):
    torch.compiler.reset()
    arguments = problem(device, torch.float32, (1, 40, 1, 2, 8, 6), "kda", bounds=[0, 9, 40])
    compiled = torch.compile(ikt.delta_attention, fullgraph=True, backend="aot_eager")
    found, expected = (everything(one, arguments) for one in (compiled, ikt.delta_attention))
    assert all(torch.equal(found[name], expected[name]) for name in expected)

    own = step_arguments(arguments, 0) | {"state_indices": torch.tensor([1], device=device)}
    pools = [own["state"].clone() for _ in range(2)]
    compiled = torch.compile(ikt.delta_attention_step, fullgraph=True, backend="aot_eager")
    out = compiled(**own | {"state": pools[0]})[0]
    assert torch.equal(out, ikt.delta_attention_step(**own | {"state": pools[1]})[0])
    assert torch.equal(*pools) and not torch.equal(pools[0], own["state"])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_cuda_graph_on_a_side_stream(dtype):
    arguments = problem("cuda:0", dtype, (1, 300, 1, 2, 64, 64), "gated", bounds=[0, 9, 300])
    # Sliced before it needs gradients, or autograd would tie the leaves to the default stream.
    token = step_arguments(arguments, 0) | {"state_indices": torch.tensor([1], device="cuda:0")}
    function, tensors = as_function(arguments)

    def work():
        out = function(*tensors)[0]
        with torch.no_grad():
            stepped = ikt.delta_attention_step(**token | {"state": token["state"].clone()})
        return out.detach(), *stepped, *torch.autograd.grad(out, tensors, out.detach())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        captured = work()
    arguments["cu_seqlens"][1], token["state_indices"][0] = 150, 0
    graph.replay()
    assert all(map(torch.equal, captured, work()))


@pytest.mark.parametrize("variant", ["gated", "gla"])
def test_numpy(variant):
    arguments = problem("cpu", torch.float32, (1, 40, 1, 2, 8, 6), variant, bounds=[0, 9, 40])
    arrays = {name: x.numpy() if torch.is_tensor(x) else x for name, x in arguments.items()}
    function = ik.attention.delta_attention if "beta" in arrays else ik.attention.linear_attention
    for found, expected in zip(function(**arrays), attend(**arguments), strict=True):
        np.testing.assert_array_equal(found, expected.numpy())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"v": torch.ones(1, 5, 3, 6)}, "its heads must be a multiple"),
        ({"beta": torch.ones(1, 5, 2)}, r"beta has shape \[1, 5, 2\], but must be \[1, 5, 4\]"),
        ({"beta": torch.ones(1, 5, 4, dtype=torch.int64)}, "beta is int64"),
        ({"beta": None}, "beta is None"),
        ({"beta": 0.5}, "beta is a float"),
        ({"log_decay": torch.zeros(1, 5, 4, 6)}, r"must be \[1, 5, 4, 8\]"),
        ({"initial_state": torch.zeros(1, 2, 8, 6)}, r"must be \[1, 4, 8, 6\]"),
    ],
)
def test_what_does_not_fit_is_named(change, words):
    with pytest.raises(ik.InputError, match=words):
        attend(**problem("cpu", torch.float32, (1, 5, 2, 4, 8, 6), "gated") | change)


def test_normalize_is_refused_with_a_gate_for_each_key():
    arguments = problem("cpu", torch.float32, (1, 5, 2, 4, 8, 6), "gla", state=False)
    with pytest.raises(ik.InputError, match="normalize does not go with a log_decay for each key"):
        attend(**arguments, normalize=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state": None}, "state is a NoneType"),
        ({"state": torch.zeros(1, 1, 4, 4).expand(5, 1, 4, 4)}, "final_state"),
        ({"state": torch.zeros(5, 1, 4, 4, requires_grad=True)}, "has no gradients"),
        ({"state_indices": torch.tensor([0])}, r"state_indices has shape \[1\], but must be \[2\]"),
        ({"state_indices": torch.tensor([0.0, 1.0])}, "state_indices is float32"),
    ],
)
def test_a_pool_that_does_not_fit_is_named(change, words):
    own = step_arguments(problem("cpu", torch.float32, (2, 1, 1, 1, 4, 4), "gated"), 0)
    with pytest.raises(ik.InputError, match=words):
        ikt.delta_attention_step(**own | {"state_indices": torch.tensor([1, 0])} | change)


def test_autograd_sees_that_a_step_wrote_to_the_pool():
    own = step_arguments(problem("cpu", torch.float32, (1, 1, 1, 1, 4, 4), "gated"), 0)
    loss = (own["state"] * torch.ones((), requires_grad=True)).sum()
    ikt.delta_attention_step(**own, state_indices=torch.tensor([0]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
