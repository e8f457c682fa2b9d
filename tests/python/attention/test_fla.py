"""`isokern.fla`, against the recurrence and against flash-linear-attention's own source."""

import ast
import importlib.util
import inspect
from pathlib import Path

import pytest
import torch
from torch.nn.functional import softplus

import attention_support
import isokern as ik
from delta_support import problem, recurrence, tokens_of
from isokern import fla
from support import relative_error

THEIR_NAMES = {"log_decay": "g", "normalize_qk": "use_qk_l2norm_in_kernel"}
FUNCTIONS = [
    (fla.chunk_gated_delta_rule, "gated"),
    (fla.fused_recurrent_gated_delta_rule, "gated"),
    (fla.chunk_delta_rule, "delta"),
    (fla.chunk_kda, "kda"),
    (fla.fused_recurrent_kda, "kda"),
    (fla.chunk_gla, "gla"),
]
SHAPE = (1, 20, 1, 2, 8, 6)


def theirs(arguments):
    return {THEIR_NAMES.get(name, name): value for name, value in arguments.items()}


def assert_close(found, expected):
    assert all(relative_error(*pair) < 1e-5 for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize(("function", "variant"), FUNCTIONS)
def test_results_and_gradients(device, function, variant):
    arguments = problem(device, torch.float32, SHAPE, variant, bounds=[0, 3, 20])
    attention_support.assert_agrees(arguments, lambda **x: function(**theirs(x)), recurrence)


@pytest.mark.parametrize(("function", "variant"), FUNCTIONS[:2] + FUNCTIONS[3:])
def test_one_token_with_the_values_first(device, function, variant):
    arguments = tokens_of(problem(device, torch.float32, SHAPE, variant), slice(1))
    turned = {"initial_state": arguments["initial_state"].mT.contiguous(), "state_v_first": True}
    out, state = function(**theirs(arguments) | turned)
    assert_close((out, state.mT), recurrence(**arguments))
    assert function(**theirs(arguments) | {"output_final_state": False})[1] is None


@pytest.mark.parametrize(("function", "variant"), FUNCTIONS[:2] + FUNCTIONS[3:5])
def test_raw_gates_and_logits(function, variant):
    arguments = problem("cpu", torch.float32, SHAPE, variant)
    g, beta = 10 * arguments["log_decay"], arguments["beta"] - 1
    A_log, bias = torch.tensor([-1.0, 0.5]), torch.linspace(-1, 1, g[0, 0].numel())
    rate, shifted = A_log.exp().view(2, *[1] * (g.ndim - 3)), g + bias.view(g.shape[2:])
    raw = theirs(arguments) | {"g": g, "beta": beta, "A_log": A_log, "dt_bias": bias}
    raw |= dict.fromkeys(
        ["use_gate_in_kernel", "use_beta_sigmoid_in_kernel", "allow_neg_eigval"], True
    )
    arguments |= {"log_decay": -rate * softplus(shifted), "beta": 2 * beta.sigmoid()}
    assert_close(function(**raw), recurrence(**arguments))
    if variant == "kda":
        arguments["log_decay"] = -5 * (rate * shifted).sigmoid()
        assert_close(function(**raw, lower_bound=-5.0), recurrence(**arguments))


def test_both_gates_and_no_beta():
    arguments = problem("cpu", torch.float32, SHAPE, "kda")
    gk, g = arguments["log_decay"], arguments["log_decay"][..., 0]
    given = theirs(arguments) | {"g": g, "gk": gk, "beta": None}
    arguments |= {"log_decay": gk + g[..., None], "beta": torch.ones_like(g)}
    assert_close(fla.fused_recurrent_gated_delta_rule(**given), recurrence(**arguments))


@pytest.mark.parametrize(("decay", "name"), [("token", "g"), ("head", "g_gamma")])
def test_simple_gla(device, decay, name):
    arguments = attention_support.problem(
        device, torch.float32, (2, 20, 2, 8, 6), decay, state=True
    )
    expected = attention_support.quadratic(**arguments)
    del arguments["normalize"]
    assert_close(fla.chunk_simple_gla(**{name: arguments.pop("log_decay")}, **arguments), expected)


def test_linear_attn_normalises_by_default(device):
    arguments = attention_support.problem(device, torch.float32, (2, 20, 2, 8, 6), None, True, True)
    out, (matrix, z) = attention_support.quadratic(**arguments, eps=1e-10)
    qkv, start = [arguments[name] for name in "qkv"], arguments["initial_state"]
    found, state = fla.chunk_linear_attn(*qkv, None, (start[0], start[1][:, None]), True)
    assert_close((found, *state), (out, matrix, z[:, None]))
    plain = fla.chunk_linear_attn(*qkv, None, start[0], True, normalize=False)
    assert_close(plain, attention_support.quadratic(*qkv, initial_state=start[0]))


@pytest.mark.parametrize(
    "given",
    [
        {"cp_context": object()},
        {"chunk_indices": torch.zeros(1, 2)},
        {"return_intermediate_states": True},
        {"disable_recompute": True},
        {"use_graph": True},
        {"max_num_seqs": 0},
        {"chunk_size": 32},
        {"head_first": False},
        {"allow_neg_eigval": True},
        {"use_gate_in_kernel": True},
        {"cu_seqlens_cpu": torch.tensor([0, 20])},
        {"gv": torch.zeros(1)},
    ],
    ids=lambda given: next(iter(given)),
)
def test_what_is_not_supported_is_refused(given):
    arguments = theirs(problem("cpu", torch.float32, SHAPE, "gated"))
    for function in (fla.chunk_gated_delta_rule, fla.fused_recurrent_gated_delta_rule):
        with pytest.raises(ik.InputError, match=next(iter(given))):
            function(**arguments, **given)


@pytest.mark.parametrize("name", fla.__all__)
def test_arguments_and_defaults_are_those_of_flash_linear_attention(name):
    """Read from its source, which needs no GPU."""
    spec = importlib.util.find_spec("fla")
    if spec is None:
        pytest.skip("fla-core is not installed")
    form = "chunk" if name.startswith("chunk") else "fused_recurrent"
    path = Path(spec.submodule_search_locations[0], "ops", name[len(form) + 1 :], f"{form}.py")
    node = next(n for n in ast.parse(path.read_text()).body if getattr(n, "name", "") == name)
    ours = inspect.signature(getattr(fla, name)).parameters.values()
    ours = [one for one in ours if one.kind == one.POSITIONAL_OR_KEYWORD]
    assert [one.name for one in ours] == [one.arg for one in node.args.args]
    defaults = [one.default for one in ours if one.default is not one.empty]
    assert defaults == [ast.literal_eval(one) for one in node.args.defaults]
