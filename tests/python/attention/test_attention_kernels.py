"""Every back end against the quadratic formula, and the inputs that broke other libraries."""

import math
from itertools import pairwise

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import isokern as ik
import isokern.torch as ikt
from attention_support import (
    DTYPES,
    as_state,
    assert_agrees,
    chained,
    everything,
    parts,
    problem,
    quadratic,
    tolerance,
)
from support import relative_error

dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)
FULL = {"decay": "token", "normalize": True, "state": True}
modes = pytest.mark.parametrize("mode", [{}, FULL], ids=["plain", "full"])


@dtypes
@pytest.mark.parametrize("decay", [None, "head", "token"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("state", [False, True])
def test_every_combination(backend, dtype, decay, normalize, state):
    assert_agrees(problem(backend, dtype, (2, 150, 2, 24, 40), decay, normalize, state))


@dtypes
@modes
def test_lengths_around_the_tiles(backend, dtype, mode):
    for tokens in (1, 2, 3, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129, 257):
        assert_agrees(problem(backend, dtype, (1, tokens, 2, 8, 8), **mode))


@dtypes
@modes
@pytest.mark.parametrize(
    "sizes",
    [
        [(1, 1), (1, 7), (3, 1), (15, 17), (16, 16), (33, 31)],
        [(64, 64), (63, 65), (128, 128), (129, 145)],
        [(266, 64), (200, 330), (512, 512)],
    ],
    ids=["small", "medium", "large"],
)
def test_sizes_around_the_tiles(backend, dtype, mode, sizes):
    for keys, values in sizes:
        arguments = problem(backend, dtype, (1, 70, 1, keys, values), **mode)
        # With one feature q would cancel out of the quotient, and its gradient be all rounding.
        assert_agrees({**arguments, "eps": 5.0 if keys < 4 else 1e-6})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lengths=st.lists(st.integers(0, 140), min_size=1, max_size=5).filter(lambda n: sum(n) > 30),
    sizes=st.tuples(st.integers(1, 3), st.integers(4, 80), st.integers(2, 80)),
    dtype=st.sampled_from(DTYPES),
    decay=st.sampled_from([None, "token"]),
    normalize=st.booleans(),
    scale=st.sampled_from([None, 1.0, 0.3]),
)
def test_packed_sequences(device, lengths, sizes, dtype, decay, normalize, scale):
    bounds = [0, *torch.tensor(lengths).cumsum(0).tolist()]
    arguments = problem(device, dtype, (1, bounds[-1], *sizes), decay, normalize, True, bounds)
    assert_agrees({**arguments, "scale": scale})


def past_segments(device, dtype):
    """A length that the back end cuts into more than two segments."""
    return 33_000 if device == "cpu" else {8: 2200, 4: 4200, 2: 8300}[dtype.itemsize]


@dtypes
@pytest.mark.parametrize(
    "mode",
    [{}, {**FULL, "rate": 1e-4}, {"decay": "head", "rate": 1e-4}],
    ids=["plain", "full", "head"],
)
def test_long_sequences(device, dtype, mode):
    tokens = past_segments(device, dtype)
    if mode.get("state"):
        mode = {**mode, "bounds": [0, 7, tokens, tokens + 50]}
        tokens += 50
    arguments = problem(device, dtype, (1, tokens, 1, 8, 16), **mode)
    assert_agrees(arguments, formula=chained)


def test_a_state_of_a_few_numbers(device):
    dtype = torch.float32
    bounds = [0, 7, 7, past_segments(device, dtype)]
    arguments = problem(device, dtype, (1, bounds[-1], 2, 2, 3), state=True, bounds=bounds)
    assert_agrees({**arguments, "scale": 1.0}, formula=chained)


@dtypes
@modes
def test_strides(device, dtype, mode):
    arguments = problem(device, dtype, (2, 70, 3, 24, 16), **mode)
    expected = everything(ikt.linear_attention, arguments)

    def padded(before, after):
        return lambda x: torch.nn.functional.pad(x, (before, after), value=math.nan).narrow(
            -1, before, x.shape[-1]
        )

    layouts = [
        lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        lambda x: x.transpose(1, -1).contiguous().transpose(1, -1),
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
        padded(1, 2),
        padded(2, 0),
        padded(8, 0),
    ]
    for layout in layouts:
        found = everything(ikt.linear_attention, arguments, layout)
        assert all(torch.equal(found[name], expected[name]) for name in expected)


@dtypes
def test_keys_and_values_shared_by_the_heads(device, dtype):
    arguments = problem(device, dtype, (2, 40, 3, 16, 16))
    for name in "kv":
        arguments[name] = arguments[name][:, :, :1].expand(-1, -1, 3, -1)
    assert_agrees(arguments)


@dtypes
@pytest.mark.parametrize("mode", [{"state": True}, FULL], ids=["plain", "full"])
@pytest.mark.parametrize("size", [17, 128])
def test_bits_do_not_depend_on_company(backend, dtype, mode, size):
    bounds = [0, 5, 5, 90, 91, 160]
    packed = problem(backend, dtype, (1, 160, 2, size, size), bounds=bounds, **mode)
    packed["scale"] = 1.0  # with which a plain call needs no table of weights

    def with_fixed_loss(arguments):
        """Each token's and each state's gradient is a function of itself alone."""
        names = [name for name in ("q", "k", "v", "log_decay") if name in arguments]
        tokens = {name: arguments[name].clone().requires_grad_() for name in names}
        state = [part.clone().requires_grad_() for part in parts(arguments["initial_state"])]
        out, final = ikt.linear_attention(
            **{**arguments, **tokens, "initial_state": as_state(state)}
        )
        results = [out, *parts(final)]
        torch.autograd.backward(results, [result.detach().sign() for result in results])
        return [out, *(x.grad for x in tokens.values())], [*parts(final), *(x.grad for x in state)]

    by_token, by_sequence = with_fixed_loss(packed)
    for index, (a, b) in enumerate(pairwise(bounds)):
        copies = 1 + index % 3
        ik.set_num_threads((1, 7, 40)[index % 3])
        alone = {
            name: torch.cat([value[:, a:b]] * copies) if torch.is_tensor(value) else value
            for name, value in packed.items()
            if name not in ("cu_seqlens", "initial_state")
        }
        states = [torch.stack([part[index]] * copies) for part in parts(packed["initial_state"])]
        own_tokens, own_states = with_fixed_loss({**alone, "initial_state": as_state(states)})
        for own, whole in zip(own_tokens, by_token, strict=True):
            assert torch.equal(own[-1], whole[0, a:b])
        for own, whole in zip(own_states, by_sequence, strict=True):
            assert torch.equal(own[-1], whole[index])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("size", [64, 128])
def test_bits_do_not_depend_on_how_full_the_card_is(dtype, size):
    arguments = problem("cuda:0", dtype, (1, past_segments("cuda:0", dtype), 2, size, size))
    results = []
    for copies in (1, 40):
        inputs = [arguments[name].repeat(copies, 1, 1, 1).requires_grad_() for name in "qkv"]
        out, _ = ikt.linear_attention(*inputs)
        results.append(
            [x[-1] for x in (out, *torch.autograd.grad(out, inputs, inputs[0].detach()))]
        )
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))
    assert relative_error(results[1][0], chained(**arguments)[0][0]) < tolerance(dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(64, 64), (24, 17)])
@pytest.mark.parametrize("wanted", ["qkv", "k", "v", ""])
def test_segments_that_go_in_order_on_a_full_card_keep_their_bits(sizes, wanted):
    arguments = problem("cuda:0", torch.bfloat16, (1, 3 * 4096 + 70, 2, *sizes), state=True)
    results = []
    for copies in (1, torch.cuda.get_device_properties(0).multi_processor_count // 2):
        tensors = {
            name: arguments[name].repeat(copies, 1, 1, 1) for name in [*"qkv", "initial_state"]
        }
        leaves = [tensors[name].requires_grad_() for name in wanted or ["initial_state"]]
        outputs = ikt.linear_attention(**tensors, scale=1.0, output_final_state=True)
        gradients = torch.autograd.grad(outputs, leaves, [x.detach().sign() for x in outputs])
        results.append([x[-1] for x in (*outputs, *gradients)])
    assert all(map(torch.equal, *results))


@pytest.mark.gpu
@pytest.mark.parametrize("lengths", [[512], [5000, 9000], [3, 1, 600, 0, 40, 511, 577, 20]])
@pytest.mark.parametrize("sizes", [(40, 64), (128, 128), (40, 100), (100, 40)])
def test_a_gradient_rewound_from_the_end(lengths, sizes):
    """Long bfloat16 sequences find dq by taking their tokens out of the last state."""
    bounds = [0, *torch.tensor(lengths).cumsum(0).tolist()]
    arguments = problem("cuda:0", torch.bfloat16, (1, bounds[-1], 2, *sizes), bounds=bounds)
    arguments.update(k=arguments["k"].abs(), v=arguments["v"].abs())  # so that the state grows
    assert_agrees(arguments, formula=chained)

    def grad_q(q, k, v, function=ikt.linear_attention, **options):
        q = q.clone().requires_grad_()
        return torch.autograd.grad(function(q, k, v, **options)[0], q, v.sign())[0]

    whole, expected = grad_q(**arguments), grad_q(**arguments, function=chained).float()
    assert ((whole - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 1e-2
    for a, b in pairwise(bounds):
        assert torch.equal(grad_q(*(arguments[name][:, a:b] for name in "qkv")), whole[:, a:b])


@pytest.mark.gpu
@pytest.mark.parametrize("outlier", [1e8, math.inf, math.nan])
@pytest.mark.parametrize("sizes", [(64, 64), (128, 128), (40, 100), (100, 40)])
def test_a_late_outlier_spares_earlier_gradients(outlier, sizes):
    arguments = problem("cuda:0", torch.bfloat16, (2, 1000, 2, *sizes), state=True)
    arguments["scale"] = 1.0
    expected = everything(chained, arguments, torch.Tensor.double)["grad q 0"]
    arguments["k"][1, 900, 0, 7] = outlier
    found = everything(ikt.linear_attention, arguments)["grad q 0"]
    assert relative_error(found[1, :900, 0, 7], expected[1, :900, 0, 7]) < 1e-2


@pytest.mark.gpu
@dtypes
@pytest.mark.parametrize("decay", [None, "token"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("sizes", [(33, 70), (136, 64)])
def test_short_sequences_without_a_state(dtype, decay, normalize, sizes):
    bounds = torch.tensor([0, 1, 0, 15, 16, 17, 32, 33, 64, 65, 96, 97]).cumsum(0).tolist()
    arguments = problem(
        "cuda:0", dtype, (1, bounds[-1], 2, *sizes), decay, normalize, False, bounds
    )
    packed = assert_agrees(arguments)["out"]
    del arguments["cu_seqlens"]
    for a, b in pairwise(bounds):
        own = {name: x[:, a:b] for name, x in arguments.items() if torch.is_tensor(x)}
        assert torch.equal(ikt.linear_attention(**arguments | own)[0], packed[:, a:b])


@dtypes
@pytest.mark.parametrize("cut", [0, 1, 37, 64])
def test_a_cut_sequence_agrees_with_the_whole(device, dtype, cut):
    def in_two(q, k, v, log_decay, initial_state, **options):
        outs = []
        for span in (slice(cut), slice(cut, None)):
            out, initial_state = ikt.linear_attention(
                q[:, span],
                k[:, span],
                v[:, span],
                None,
                log_decay[:, span],
                initial_state,
                **options,
            )
            outs.append(out)
        return torch.cat(outs, 1), initial_state

    assert_agrees(problem(device, dtype, (2, 100, 2, 16, 16), **FULL), in_two)


@dtypes
@modes
@pytest.mark.parametrize("sizes", [(1, 1), (20, 33), (266, 300)])
def test_steps_follow_the_formula(backend, dtype, mode, sizes):
    arguments = problem(backend, dtype, (2, 4, 2, *sizes), **mode)
    state, gates, outs = arguments.get("initial_state"), arguments.get("log_decay"), []
    for t in range(4):
        out, state = ikt.linear_attention_step(
            *(arguments[name][:, t] for name in "qkv"),
            state,
            log_decay=None if gates is None else gates[:, t],
            normalize=arguments["normalize"],
        )
        outs.append(out)
    out, final = quadratic(**{**arguments, "output_final_state": True})
    for found, expected in zip(
        [torch.stack(outs, 1), *parts(state)], [out, *parts(final)], strict=True
    ):
        assert relative_error(found, expected) < tolerance(dtype)


@pytest.mark.parametrize("wanted", ["q", "k", "v", "log_decay", "initial_state"])
def test_one_gradient_alone(device, wanted):
    tokens = past_segments(device, torch.float32)
    arguments = problem(device, torch.float32, (1, tokens, 1, 4, 4), "token", state=True, rate=1e-4)
    gradients = []
    for names in (["q", "k", "v", "log_decay", "initial_state"], [wanted]):
        leaves = {name: arguments[name].clone().requires_grad_() for name in names}
        out, state = ikt.linear_attention(**{**arguments, **leaves})
        gradients += torch.autograd.grad(out.sum() + state.sum(), leaves[wanted])
    assert torch.equal(*gradients)


@dtypes
def test_a_zero_stride_gradient(backend, dtype):
    q, k, v = (torch.ones(1, 1, 2, 4, device=backend, dtype=dtype).requires_grad_() for _ in "qkv")
    ikt.causal_dot_product(q, k, v).sum().backward()
    assert q.grad[0, 0].tolist() == [[4] * 4, [8] * 4]
    assert k.grad[0, 0].tolist() == v.grad[0, 0].tolist() == [[8] * 4, [4] * 4]


@pytest.mark.parametrize("value", [1, 100])
def test_float16_sums_do_not_overflow(backend, value):
    ones = torch.full((1, 2048, 1, 64), value, dtype=torch.float16, device=backend)
    out, _ = ikt.linear_attention(ones, ones, ones, normalize=True)
    assert relative_error(out, ones) <= (0 if value == 1 else 1e-3)


def test_float16_conversions_are_exact(backend):
    every = torch.arange(-(2**15), 2**15).short().view(torch.float16).to(backend)
    v = every.view(128, 1, 1, 512)
    ones = torch.ones_like(v[..., :1])
    for scale in (1.0, 0.3, 1.5):
        out, _ = ikt.linear_attention_step(ones[:, 0], ones[:, 0], v[:, 0], scale=scale)
        expected = (v[:, 0].float() * scale).half()
        torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


def test_normalised_calls_chain(backend):
    one, state, outs = torch.ones(1, 1, 1, 1, device=backend), None, []
    for value in (2, 4):
        out, state = ikt.linear_attention(one, one, value * one, None, None, state, True, True)
        outs.append(out.item())
    assert outs == pytest.approx([2, 3], rel=1e-5)


@dtypes
def test_a_strong_decay(backend, dtype):
    ones = torch.ones(1, 65, 1, 1, device=backend, dtype=dtype)
    decay = torch.tensor([-5.0], device=backend)
    arguments = {"q": ones, "k": ones, "v": ones, "output_final_state": False}
    found = assert_agrees({**arguments, "log_decay": decay.double()})
    expected = (1 - torch.exp(-5.0 * torch.arange(1, 66).double())) / (1 - math.exp(-5))
    assert relative_error(found["out"].flatten(), expected) < tolerance(dtype)


@dtypes
@pytest.mark.parametrize("gate", [-1e4, -math.inf])
@pytest.mark.parametrize("normalize", [False, True])
def test_a_gate_resets(backend, dtype, gate, normalize):
    arguments = problem(backend, dtype, (1, 140, 2, 16, 16), "token", normalize, True, rate=0.01)
    arguments["log_decay"][0, [3, 64, 70, 71, 127]] = gate
    assert_agrees(arguments)


def test_an_empty_sequence_keeps_its_state(backend):
    arguments = problem(backend, torch.float32, (1, 5, 2, 4, 4), bounds=[0, 3, 3, 5], **FULL)
    found = assert_agrees(arguments)
    assert torch.equal(found["state"][1], arguments["initial_state"][0][1])
    assert torch.equal(found["normalizer"][1], arguments["initial_state"][1][1])


@dtypes
@modes
@pytest.mark.parametrize("name", ["q", "k", "v"])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_number_reaches_only_what_depends_on_it(backend, dtype, mode, name, bad):
    arguments = problem(backend, dtype, (1, 70, 2, 16, 16), **mode)
    clean, _ = ikt.linear_attention(**arguments)
    arguments[name][0, 40, 1, 3] = bad
    out, _ = ikt.linear_attention(**arguments)
    touched = torch.zeros_like(out, dtype=torch.bool)
    touched[0, 40 : 41 if name == "q" else None, 1, 3 if name == "v" else slice(None)] = True
    assert torch.equal(out[~touched], clean[~touched])
    assert not out[touched].isfinite().any()


def test_a_bad_number_in_a_short_sequence(device):
    arguments = problem(device, torch.float32, (1, 20, 1, 8, 8))
    clean, _ = ikt.linear_attention(**arguments)
    arguments["k"][0, 10, 0, 0] = arguments["v"][0, 9, 0, 3] = math.nan
    out, _ = ikt.linear_attention(**arguments)
    clean[0, 10:] = clean[0, 9, 0, 3] = math.nan
    torch.testing.assert_close(out, clean, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(0, 5, 2, 4, 3), (2, 0, 2, 4, 3), (2, 5, 0, 4, 3)])
def test_nothing_to_do(device, shape):
    arguments = problem(device, torch.float32, shape, "head", True, True)
    found = everything(ikt.linear_attention, arguments)
    assert found["out"].shape == (*shape[:3], 3)
    assert torch.equal(found["state"], arguments["initial_state"][0])
    assert not found["grad log_decay 0"].any()
    if shape[1] == 0:
        assert_agrees(arguments)


def test_offsets_past_32_bits(device):
    # On the host, only the pages that are touched take memory.
    storage = torch.empty(2**31 + 2**21, dtype=torch.bfloat16, device=device)
    arguments = problem(device, torch.bfloat16, (2, 33, 1, 8, 8))
    far = {
        "q": storage.as_strided((2, 33, 1, 8), (2**31 + 64, 8, 8, 1), 1024),
        "k": storage.as_strided((2, 33, 1, 8), (8, 2**26, 8, 1)),
    }
    for name, view in far.items():
        view.copy_(arguments[name])
    assert_agrees({**arguments, **far})


@pytest.mark.gpu
def test_more_than_2_31_elements():
    tokens, heads, size = 2**20 + 16, 32, 64
    if torch.cuda.mem_get_info()[0] < 3 * tokens * heads * size:
        pytest.skip("the GPU has too little memory")
    ones = torch.ones((), device="cuda:0", dtype=torch.bfloat16).expand(1, tokens, heads, size)
    out, _ = ikt.linear_attention(ones, ones, ones, scale=1 / size)
    expected = torch.arange(1.0, tokens + 1, device="cuda:0")
    for column in (out[0, :, 0, 0], out[0, :, -1, -1]):
        assert (column / expected - 1).abs().max() < 1e-2


@pytest.mark.parametrize(
    "bounds", [[1, 5], [0, 4], [0, 6], [0, 4, 2, 5], [0, -(2**40), 5], [0, 2**40, 5]]
)
def test_malformed_bounds(device, bounds):
    arguments = problem(device, torch.float32, (1, 5, 2, 4, 4))
    arguments["cu_seqlens"] = torch.tensor(bounds, device=device)
    with pytest.raises(ik.InputError, match=r"cu_seqlens\[\d\] is"):
        ikt.linear_attention(**arguments)
    found = everything(ikt.linear_attention, {**arguments, "validate_args": False})
    assert all(result.isnan().all() for result in found.values())


@pytest.mark.parametrize("bad", [0.5, math.nan])
def test_a_bad_decay(device, bad):
    arguments = problem(device, torch.float32, (2, 40, 3, 4, 4), "token")
    clean, _ = ikt.linear_attention(**arguments)
    arguments["log_decay"][1, 21, 2] = bad
    with pytest.raises(ik.InputError, match=rf"log_decay\[1, 21, 2\] is {bad}"):
        ikt.linear_attention(**arguments)
    out, _ = ikt.linear_attention(**arguments, validate_args=False)
    assert out[1, 21:, 2].isnan().all()
    clean[1, 21:, 2] = math.nan
    torch.testing.assert_close(out, clean, rtol=0, atol=0, equal_nan=True)
    q, k, v, gates = (arguments[name][:, 21] for name in ("q", "k", "v", "log_decay"))
    with pytest.raises(ik.InputError, match=r"log_decay\[1, 2\]"):
        ikt.linear_attention_step(q, k, v, log_decay=gates)
    with pytest.raises(ik.InputError, match=r"log_decay\[2\]"):
        ikt.linear_attention_step(q, k, v, log_decay=gates[1])
