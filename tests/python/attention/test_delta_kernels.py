"""The delta rule, gates per key and grouped heads, against the recurrence on every back end."""

import pytest
import torch

import attention_support
import isokern as ik
from attention_support import DTYPES, everything, tolerance
from delta_support import (
    VARIANTS,
    assert_agrees,
    attend,
    problem,
    recurrence,
    step,
    step_arguments,
    tokens_of,
)
from support import relative_error

MAIN = ["gated", "kda", "gla"]
TWO_DTYPES = [torch.float32, torch.bfloat16]


def assert_same_bits(found, expected):
    assert found.keys() == expected.keys()
    assert [name for name in found if not torch.equal(found[name], expected[name])] == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_results_and_gradients(backend, dtype, variant):
    assert_agrees(problem(backend, dtype, (1, 83, 1, 2, 24, 40), variant))


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", MAIN)
def test_lengths_around_every_chunk_packed(device, dtype, variant):
    bounds = torch.tensor([0, 0, 1, 15, 16, 17, 0, 63, 64, 65, 0]).cumsum(0).tolist()
    shape = (1, bounds[-1], 2, 2, 16, 8)
    assert_agrees(problem(device, dtype, shape, variant, bounds=bounds, normalize_qk=False))


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize(
    ("keys", "values"),
    [(1, 1), (3, 17), (33, 15), (64, 65), (128, 128), (129, 7), (8, 512), (512, 9)],
)
def test_sizes_around_every_tile(backend, dtype, keys, values):
    for variant in ("gated", "kda") if keys > 1 else ("gla",):
        assert_agrees(problem(backend, dtype, (2, 18, 1, 1, keys, values), variant))


@pytest.mark.parametrize("variant", MAIN)
def test_no_state_and_no_tokens(device, variant):
    assert_agrees(problem(device, torch.bfloat16, (2, 70, 2, 6, 8, 8), variant, state=False))
    arguments = problem(device, torch.float32, (2, 0, 1, 2, 8, 8), variant)
    assert torch.equal(attend(**arguments)[1], arguments["initial_state"])
    assert everything(attend, problem(device, torch.float32, (0, 5, 1, 2, 8, 8), variant))


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("name", ["q", "k", "v", "beta", "log_decay", "initial_state"])
def test_one_gradient_alone_is_the_same(device, dtype, name):
    arguments = problem(device, dtype, (1, 70, 1, 2, 8, 8), "gated")
    gradients = []
    for wanted in ([name], [name, "q", "v", "beta"]):
        leaves = {one: arguments[one].detach().requires_grad_() for one in wanted}
        out, state = attend(**arguments | leaves)
        gradients += torch.autograd.grad(out.sum() + state.sum(), leaves[name])
    assert torch.equal(*gradients)


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", ["delta", "kda"])
@pytest.mark.parametrize("beta", [0, 1, 2])
@pytest.mark.parametrize("repeats", [False, True])
def test_beta_at_its_edges_and_repeated_keys(device, dtype, variant, beta, repeats):
    # Reflecting along one key T times magnifies an error in its length T times.
    tokens = 20 if beta == 2 and repeats and dtype == torch.float32 else 130
    arguments = problem(device, dtype, (1, tokens, 1, 1, 32, 16), variant, rate=1e-3)
    arguments["beta"].fill_(beta)
    if repeats:
        arguments["k"] = arguments["k"][:, :1].expand_as(arguments["k"])
    assert_agrees(arguments)


@pytest.mark.parametrize("dtype", TWO_DTYPES)
def test_zero_keys_and_queries_are_normalised_to_zero(device, dtype):
    arguments = problem(device, dtype, (1, 40, 1, 2, 16, 16), "gated")
    arguments["k"][:, 3::5] = arguments["q"][:, 4::5] = 0
    assert not assert_agrees(arguments)["out"][:, 4::5].any()


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", MAIN)
def test_gates_that_close(backend, dtype, variant):
    arguments = problem(backend, dtype, (1, 70, 1, 1, 16, 16), variant)
    gates = arguments["log_decay"].view(-1)
    gates[::37], gates[5::41] = -1e4, -torch.inf
    found = assert_agrees(arguments)["grad log_decay 0"]
    assert not found.view(-1)[gates < -1e3].any()


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", MAIN)
def test_the_small_gradients_of_strong_decays_keep_their_digits(device, dtype, variant):
    arguments = problem(device, dtype, (1, 70, 1, 1, 16, 16), variant)
    arguments["log_decay"] -= 12
    assert_agrees(arguments)


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", ["gated", "gla"])
def test_a_weak_constant_decay_does_not_drift(device, dtype, variant):
    arguments = problem(device, dtype, (1, 50_000, 1, 1, 4, 4), variant)
    arguments["log_decay"].fill_(-1.3e-6)
    arguments["k"].zero_()
    expected = arguments["initial_state"].double() * (
        arguments["log_decay"].double().sum(1)
    ).exp().view(-1, 1)
    assert relative_error(attend(**arguments)[1], expected) < tolerance(dtype)


@pytest.mark.parametrize(("variant", "beta"), [("delta", 2), ("gated", 1), ("kda", 2)])
def test_100000_tokens_in_bfloat16(device, variant, beta):
    """float64 stands in for the recurrence, with which the other tests compare it."""
    size = 16 if device == "cpu" else 128
    arguments = problem(device, torch.bfloat16, (1, 100_000, 1, 1, size, size), variant, rate=1e-5)
    arguments["beta"].fill_(beta)
    wide = {n: x.double() if torch.is_tensor(x) else x for n, x in arguments.items()}
    found, expected = everything(attend, arguments), everything(attend, wide)
    errors = {name: float(relative_error(found[name], expected[name])) for name in expected}
    assert all(error < 1e-2 for error in errors.values()), errors


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("variant", MAIN)
def test_a_prefill_cut_at_multiples_of_64_has_the_bits_of_the_whole(backend, dtype, variant):
    arguments = problem(backend, dtype, (2, 257, 1, 2, 24, 24), variant)
    whole, final = attend(**arguments)
    state = arguments["initial_state"]
    for piece in (slice(0, 64), slice(64, 256), slice(256, 257)):
        out, state = attend(**tokens_of(arguments, piece) | {"initial_state": state})
        assert torch.equal(out, whole[:, piece])
    assert torch.equal(state, final)


def _gradients(arguments):
    """With weights that depend on the results alone, wherever those lie in a batch."""
    names = [name for name in ("q", "k", "v", "beta", "log_decay") if name in arguments]
    leaves = {name: arguments[name].detach().requires_grad_() for name in names}
    out, state = attend(**arguments | leaves)
    found = torch.autograd.grad((out, state), list(leaves.values()), (out.detach(), state.detach()))
    return {"out": out, "state": state, **dict(zip(names, found, strict=True))}


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize("variant", MAIN)
def test_bits_ignore_the_batch_packing_threads_and_strides(device, dtype, variant):
    rows = 3 if device == "cpu" else 70
    arguments = problem(device, dtype, (rows, 70, 1, 2, 96, 72), variant)
    tensors = {name: x for name, x in arguments.items() if torch.is_tensor(x)}
    whole = _gradients(arguments)
    ik.set_num_threads(5)
    alone = _gradients(arguments | {name: x[1:2] for name, x in tensors.items()})
    assert_same_bits(alone, {name: x[1:2] for name, x in whole.items()})
    packed = {n: x.flatten(0, 1)[None] for n, x in tensors.items() if n != "initial_state"}
    packed["cu_seqlens"] = 70 * torch.arange(rows + 1, device=device)
    found = _gradients(arguments | packed)
    assert_same_bits({name: x.view_as(whole[name]) for name, x in found.items()}, whole)
    for axis in (1, 2):
        turned = {n: x.movedim(axis, -1).contiguous().movedim(-1, axis) for n, x in tensors.items()}
        assert_same_bits(_gradients(arguments | turned), whole)


@pytest.mark.gpu
@pytest.mark.parametrize("variant", MAIN)
@pytest.mark.parametrize("shape", [(2, 6, 128, 160), (5, 5, 64, 40), (1, 9, 30, 22)])
def test_bits_ignore_how_full_the_card_is(variant, shape):
    """Blocks then take more heads or columns. A sequence outlasts the stages in shared memory."""
    arguments = problem("cuda:0", torch.bfloat16, (1, 330, *shape), variant)
    assert_agrees(arguments)
    alone, rows = _gradients(arguments), 150
    many = {n: torch.cat([x] * rows) for n, x in arguments.items() if torch.is_tensor(x)}
    packed = {n: x if n == "initial_state" else x.flatten(0, 1)[None] for n, x in many.items()}
    packed["cu_seqlens"] = 330 * torch.arange(rows + 1, device="cuda:0")
    for tensors in (many, packed):
        for name, found in _gradients(arguments | tensors).items():
            assert (found.view(rows, -1) == alone[name].flatten()).all(), name


@pytest.mark.parametrize("dtype", TWO_DTYPES)
def test_keys_that_overflow_spoil_no_earlier_token_and_no_other_sequence(device, dtype):
    bounds = [0, 100, 170]
    arguments = problem(
        device, dtype, (1, 170, 1, 1, 16, 16), "gated", bounds=bounds, normalize_qk=False
    )
    clean = _gradients(arguments)
    arguments["k"][0, 21:27] *= 1e12
    found = _gradients(arguments)
    assert torch.equal(found["out"][0, :21], clean["out"][0, :21])
    assert not found["out"][0, 27:100].isfinite().any()
    for name in found.keys() - {"state"}:
        assert torch.equal(found[name][0, 100:], clean[name][0, 100:]), name


@pytest.mark.parametrize("dtype", [*TWO_DTYPES, torch.float16])
@pytest.mark.parametrize("variant", MAIN)
def test_a_nan_or_infinity_never_reaches_earlier_tokens(backend, dtype, variant):
    arguments = problem(backend, dtype, (1, 40, 1, 1, 16, 16), variant) | {"validate_args": False}
    clean = attend(**arguments)[0]
    for name in {"q", "k", "v", "beta", "log_decay"} & arguments.keys():
        for bad, token in ((torch.nan, 21), (torch.inf, 31)):
            spoiled = arguments[name].clone()
            spoiled[0, token].view(-1)[0] = bad
            out = attend(**arguments | {name: spoiled})[0]
            assert torch.equal(out[:, :token], clean[:, :token]), name
            reach = slice(token, token + 1 if name == "q" else None)
            assert not out[0, reach, 0, 0].isfinite().any(), name


@pytest.mark.parametrize("gate_dtype", [torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("variant", ["gated", "kda"])
def test_gates_may_have_any_float_dtype(device, dtype, gate_dtype, variant):
    arguments = problem(device, dtype, (1, 20, 1, 1, 8, 8), variant)
    gates = {name: arguments[name].bfloat16() for name in ("beta", "log_decay")}
    given = arguments | {name: gate.to(gate_dtype) for name, gate in gates.items()}
    found, expected = everything(attend, given), everything(recurrence, given)
    assert relative_error(found["out"], expected["out"]) < tolerance(dtype)
    assert all(relative_error(found[name], expected[name]) < 1e-2 for name in expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("decay", "normalize"), [(None, False), ("head", False), ("token", True)])
def test_grouped_heads_in_linear_attention(device, dtype, decay, normalize):
    def repeated(q, k, **rest):
        return attention_support.chained(*(x.repeat_interleave(3, 2) for x in (q, k)), **rest)

    for tokens in (9, 70) if device == "cpu" else (9, 600):
        shape = (2, tokens, 6, 16, 24)
        arguments = attention_support.problem(device, dtype, shape, decay, normalize, tokens > 9)
        arguments.update({name: arguments[name][:, :, :2].contiguous() for name in "qk"})
        attention_support.assert_agrees(arguments, formula=repeated)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("variant", "keys", "values"),
    [("delta", 1, 3), ("constant", 20, 70), ("gated", 128, 128), ("kda", 200, 193), ("gla", 8, 64)],
)
def test_steps_follow_the_recurrence_whatever_the_strides(backend, dtype, variant, keys, values):
    arguments = problem(backend, dtype, (2, 2, 1, 2, keys, values), variant)
    expected, final = recurrence(**arguments)
    state = arguments["initial_state"]
    for token in range(2):
        own = step_arguments(arguments, token)
        turned = step(**own | {"state": state.mT.contiguous().mT})
        out, state = step(**own | {"state": state})
        assert relative_error(out, expected[:, token]) < tolerance(dtype)
        assert torch.equal(turned[0], out) and torch.equal(turned[1], state)
    assert relative_error(state, final) < tolerance(state.dtype)
    fresh = step(**own | {"state": None})
    assert all(map(torch.equal, fresh, step(**own | {"state": torch.zeros_like(state)})))


@pytest.mark.parametrize("variant", MAIN)
@pytest.mark.parametrize("v_first", [False, True])
def test_a_step_updates_a_pool_in_place(backend, variant, v_first):
    own = step_arguments(problem(backend, torch.bfloat16, (4, 1, 1, 2, 16, 68), variant), 0)
    expected, states = step(**own)
    pool = torch.randn(7, 2, 68, 16, device=backend).mT
    pool = pool if v_first else pool.contiguous()
    pool[[5, 0, 3]] = own["state"][[0, 1, 3]]
    before, indices = pool.clone(), torch.tensor([5, 0, -1, 3], device=backend, dtype=torch.int32)
    out, returned = step(**own | {"state": pool, "state_indices": indices})
    before[[5, 0, 3]], expected[2] = states[[0, 1, 3]], 0
    assert returned is pool and torch.equal(pool, before) and torch.equal(out, expected)


@pytest.mark.parametrize("bad", [3, -2, 0, 2**40])
def test_an_index_out_of_range_or_repeated_leaves_its_state_alone(device, bad):
    own = step_arguments(problem(device, torch.float32, (3, 1, 1, 1, 4, 4), "gated"), 0)
    before, own["state_indices"] = own["state"].clone(), torch.tensor([2, bad, 0], device=device)
    out, pool = step(**own, validate_args=False)
    assert out.isnan().flatten(1).all(1).tolist() == [False, True, bad == 0]
    assert (pool == before).flatten(1).all(1).tolist() == [bad == 0, True, False]
    with pytest.raises(ik.InputError, match=rf"state_indices\[1\] is {bad}"):
        step(**own)


@pytest.mark.parametrize("dtype", TWO_DTYPES)
@pytest.mark.parametrize(
    ("variant", "name", "place", "bad"),
    [
        ("gated", "beta", (1, 21, 1), 2.5),
        ("delta", "beta", (1, 21, 0), -0.5),
        ("gated", "log_decay", (1, 21, 1), 0.25),
        ("kda", "log_decay", (1, 21, 1, 5), 0.25),
        ("gla", "log_decay", (1, 21, 0, 7), float("nan")),
    ],
)
def test_a_bad_gate_is_named(device, dtype, variant, name, place, bad):
    arguments = problem(device, dtype, (2, 30, 1, 2, 8, 8), variant)
    arguments[name][place] = bad
    for function, given, shown in (
        (attend, arguments, list(place)),
        (step, step_arguments(arguments, 21), [1, *place[2:]]),
    ):
        with pytest.raises(ik.InputError) as error:
            function(**given)
        assert f"{name}{shown} is {bad}" in str(error.value)


@pytest.mark.parametrize("dtype", TWO_DTYPES)
def test_malformed_bounds_give_nan_or_an_error(device, dtype):
    arguments = problem(device, dtype, (1, 70, 1, 2, 8, 8), "gated", bounds=[0, 90, 70])
    assert everything(attend, arguments | {"validate_args": False})["out"].isnan().all()
    with pytest.raises(ik.InputError, match=r"cu_seqlens\[1\] is 90"):
        attend(**arguments)
