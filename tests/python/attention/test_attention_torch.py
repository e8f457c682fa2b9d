"""Attention inside PyTorch's machinery, its NumPy form, and the stand-ins for fast-transformers."""

import copy
import math
import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import isokern as ik
import isokern.torch as ikt
from attention_support import as_state, assert_agrees, everything, parts, problem, quadratic
from support import ROOT, relative_error

FULL = {"decay": "token", "normalize": True, "state": True}


def qkv(device, shape=(2, 40, 3, 8, 6), dtype=torch.float32, **options):
    arguments = problem(device, dtype, shape, **options)
    return [arguments[name] for name in "qkv"]


def masked_product(q, k, v):
    return (q.double() @ k.double().mT).tril() @ v.double()


def as_function(arguments):
    """The call as a function of its differentiable tensors, and those tensors."""
    tensors = [arguments[name] for name in ("q", "k", "v", "log_decay")]
    tensors += parts(arguments["initial_state"])

    def function(q, k, v, log_decay, *state):
        own = {"q": q, "k": k, "v": v, "log_decay": log_decay, "initial_state": as_state(state)}
        out, final = ikt.linear_attention(**{**arguments, **own})
        return out, *parts(final)

    return function, [tensor.requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("decay", ["head", "token"])
@pytest.mark.parametrize("normalize", [False, True])
def test_gradcheck(device, decay, normalize):
    arguments = problem(device, torch.float64, (1, 19, 1, 2, 3), decay, normalize, True, [0, 2, 19])
    function, tensors = as_function(arguments)
    assert torch.autograd.gradcheck(function, tensors)
    assert torch.autograd.gradcheck(
        function, tensors, fast_mode=True, check_forward_ad=True, check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


def test_torch_func(device):
    q, k, v = qkv(device, (2, 3, 70, 4, 5))

    def per_sample(product):
        loss = torch.func.grad(lambda *one: product(*(x[None] for x in one)).square().sum())
        return torch.func.vmap(loss)(q, k, v)

    assert relative_error(per_sample(ikt.causal_dot_product), per_sample(masked_product)) < 1e-5


def test_a_step_has_gradients(device):
    def by_steps(q, k, v, log_decay, initial_state, normalize, output_final_state):
        outs, state = [], initial_state
        for t in range(q.shape[1]):
            token = q[:, t], k[:, t], v[:, t]
            out, state = ikt.linear_attention_step(*token, state, None, log_decay[:, t], normalize)
            outs.append(out)
        return torch.stack(outs, 1), state

    assert_agrees(problem(device, torch.float32, (2, 5, 3, 8, 6), **FULL), by_steps)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(device, dtype):
    q, k, v = (tensor.requires_grad_() for tensor in qkv(device))
    with torch.autocast(torch.device(device).type, dtype):
        kept = ikt.CausalDotProduct.apply(q, k, v)
        mixed = ikt.causal_dot_product(q, k, v.to(dtype))
        lowered, state = ikt.linear_attention(q, k, v, output_final_state=True)
        from_module = ikt.CausalLinearAttention(8)(q, k, v.to(dtype))
    assert torch.equal(kept, ikt.causal_dot_product(q, k, v))
    assert mixed.dtype == state.dtype == from_module.dtype == torch.float32
    assert lowered.dtype == dtype
    found, expected = (torch.autograd.grad(x.sum(), q)[0] for x in (lowered, quadratic(q, k, v)[0]))
    assert relative_error(found, expected) < 1e-2


@pytest.mark.parametrize("mode", [{}, {**FULL, "bounds": [0, 9, 40]}], ids=["plain", "full"])
def test_compile(device, mode):
    torch.compiler.reset()
    compiled = torch.compile(ikt.linear_attention, fullgraph=True, backend="aot_eager")
    arguments = problem(device, torch.float32, (1, 40, 2, 8, 6), **mode)
    found, expected = (everything(one, arguments) for one in (compiled, ikt.linear_attention))
    assert all(torch.equal(found[name], expected[name]) for name in expected)


def test_compile_at_any_length_with_one_tensor_for_all(device):
    causal, recurrent = ikt.CausalLinearAttention(8), ikt.RecurrentLinearAttention(8)

    def model(x):
        last = x[:, -1].detach()
        out = ikt.CausalDotProduct.apply(x, x, x) + causal(x, x, x)
        return out + recurrent(last, last, last)[0][:, None]

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    for tokens in (20, 33):
        x = qkv(device, (2, tokens, 3, 8, 8))[0].requires_grad_()
        found, expected = (
            torch.autograd.grad(f(x).square().sum(), x)[0] for f in (compiled, model)
        )
        assert relative_error(found, expected) < 1e-6


@pytest.mark.gpu
def test_compile_keeps_the_ends_of_long_sequences():
    torch.compiler.reset()
    compiled = torch.compile(ikt.causal_dot_product, fullgraph=True, backend="aot_eager")
    for tokens in (600, 700):
        x = torch.randn(2, 3, tokens, 16, device="cuda:0", dtype=torch.bfloat16, requires_grad=True)
        inputs = [x.clone() for _ in "qkv"]
        found, expected = (
            torch.autograd.grad(f(*inputs), inputs, x) for f in (compiled, ikt.causal_dot_product)
        )
        assert all(torch.equal(*pair) for pair in zip(found, expected, strict=True))


def test_tracing_sees_the_operator():
    q, k, v = qkv("cpu")
    traced = make_fx(lambda *inputs: ikt.causal_dot_product(*inputs))(q, k, v)
    assert torch.equal(traced(k, q, v), ikt.causal_dot_product(k, q, v))
    assert ikt.causal_dot_product(q.to("meta"), k.to("meta"), v.to("meta")).shape == v.shape
    assert torch.equal(ikt.causal_dot_product(q, k, v._neg_view()), -traced(q, k, v))


@pytest.mark.gpu
def test_cuda_graph_on_a_side_stream():
    arguments = problem("cuda:0", torch.bfloat16, (1, 9000, 2, 64, 64), bounds=[0, 9, 9000], **FULL)
    function, tensors = as_function(arguments)

    def work():
        out = function(*tensors)[0]
        return out.detach(), *torch.autograd.grad(out, tensors, out.detach())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        captured = work()
    arguments["v"].detach().neg_()
    arguments["cu_seqlens"][1] = 4500
    graph.replay()
    assert all(torch.equal(*pair) for pair in zip(captured, work(), strict=True))


@pytest.mark.gpu
def test_tensors_on_two_devices():
    q, k, v = qkv("cuda:0")
    with pytest.raises(ik.DeviceError, match="k is on cpu but q is on cuda:0"):
        ikt.causal_dot_product(q, k.cpu(), v)


def test_a_repeated_call_follows_its_tensors_options_and_threads(device):
    for seed, threads, scale in [(0, 1, 1.0), (1, 1, 1.0), (2, 9, 1.0), (2, 9, 0.5)]:
        ik.set_num_threads(threads)
        arguments = problem(device, torch.float32, (1, 8, 8, 8, 8), seed=seed)
        assert_agrees({**arguments, "scale": scale})
        assert_agrees({**arguments, "scale": scale, "q": arguments["q"].mT})


def test_a_repeated_call_still_heeds_its_setting(device):
    q, k, v = qkv(device)
    token = q[:, 0]
    for _ in range(2):
        plain, _ = ikt.linear_attention(q, k, v)
        ikt.linear_attention_step(token, token, token)
    with torch.autocast(q.device.type, torch.bfloat16):
        assert ikt.linear_attention(q, k, v)[0].dtype == torch.bfloat16
    assert torch.equal(ikt.linear_attention(q, k, v._neg_view())[0], -plain)
    assert ikt.linear_attention(q.requires_grad_(), k, v)[0].requires_grad
    with pytest.raises(ik.InputError, match=r"must be \[B, T, H, size\]"):
        ikt.linear_attention(token, token, token, output_final_state=True)


def test_only_the_inputs_are_kept_for_the_backward_pass():
    inputs = [tensor.requires_grad_() for tensor in qkv("cpu")]
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        ikt.linear_attention(*inputs)
    assert [tensor.data_ptr() for tensor in kept] == [tensor.data_ptr() for tensor in inputs]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"q": torch.ones(2, 5, 4)}, r"q has shape \[2, 5, 4\]"),
        ({"k": torch.ones(1, 5, 3, 3)}, r"k has shape \[1, 5, 3, 3\]"),
        ({"v": torch.ones(1, 6, 3, 2)}, r"v has shape \[1, 6, 3, 2\]"),
        ({"v": torch.ones(1, 5, 3, 513)}, "v has shape .* from 1 to 512"),
        ({"q": torch.ones(1, 5, 3, 0)}, "q has shape .* from 1 to 512"),
        ({"k": torch.ones(1, 5, 3, 4).double()}, "k is float64, but must be float32"),
        ({"q": torch.ones(1, 5, 3, 4).long()}, "q is int64"),
        ({"v": np.ones((1, 5, 3, 2))}, "v is a ndarray"),
        ({"log_decay": torch.zeros(2)}, r"log_decay has shape \[2\], but must be \[3\]"),
        ({"log_decay": torch.zeros(1, 5, 3, 7)}, "log_decay has shape"),
        ({"log_decay": -0.5}, "log_decay is a float"),
        ({"initial_state": torch.zeros(1, 3, 2, 4)}, "initial_state has shape"),
        ({"initial_state": torch.zeros(1, 3, 4, 2).half()}, "initial_state is float16"),
        ({"initial_state": torch.zeros(1, 3, 4, 2), "normalize": True}, "the pair"),
        ({"cu_seqlens": torch.tensor([0.0, 5.0])}, "cu_seqlens is float32"),
        ({"cu_seqlens": torch.tensor([[0, 5]])}, "cu_seqlens has shape"),
        ({"cu_seqlens": torch.tensor([0])}, "cu_seqlens has shape"),
        ({**problem("cpu", torch.float32, (2, 5, 3, 4, 2)), "cu_seqlens": torch.tensor([0, 5])},
         "cu_seqlens needs a batch of 1"),
        ({"scale": math.nan}, "scale is nan"),
        ({"eps": -1.0, "normalize": True}, "eps is -1"),
    ],
)  # fmt: skip
def test_errors_name_the_argument(change, words):
    arguments = {**problem("cpu", torch.float32, (1, 5, 3, 4, 2)), "output_final_state": True}
    with pytest.raises(ik.InputError, match=words):
        ikt.linear_attention(**{**arguments, **change})


def test_a_size_past_the_limit_is_refused_before_any_work():
    ones = np.broadcast_to(np.ones((), np.float16), (2**15, 2**14, 1, 1))
    with pytest.raises(ik.InputError, match="split the batch"):
        ik.attention.causal_dot_product(ones, ones, ones)


@pytest.mark.parametrize(
    ("dtype", "limit"), [("f8", 1e-10), ("f4", 1e-5), ("f2", 1e-2), (">i2", 1e-10)]
)
def test_numpy(dtype, limit):
    q, k, v = (
        (2 * tensor).numpy().astype(dtype)[:, :, ::-1] for tensor in qkv("cpu", (2, 3, 40, 8, 6))
    )
    out = ik.attention.causal_dot_product(q, k, v)
    assert out.dtype == (dtype if dtype[0] == "f" else "f8")
    assert relative_error(out, np.tril(q.astype(float) @ k.swapaxes(2, 3)) @ v) < limit


def test_numpy_with_every_option():
    arguments = problem("cpu", torch.float64, (1, 40, 2, 8, 6), bounds=[0, 9, 40], **FULL)
    arrays = {name: x.numpy() if torch.is_tensor(x) else x for name, x in arguments.items()}
    out, state = ik.attention.linear_attention(**arrays)
    expected, final = quadratic(**arguments)
    for pair in zip([out, *state], [expected, *final], strict=True):
        assert relative_error(*pair) < 1e-10
    with pytest.raises(ik.InputError, match=r"cu_seqlens\[2\] is 39"):
        ik.attention.linear_attention(**{**arrays, "cu_seqlens": [0, 9, 39]})


def elu_attention(q, k, v, kept=1):
    q, k = nn.functional.elu(q) + 1, (nn.functional.elu(k) + 1) * kept
    return quadratic(q, k, v, scale=1.0, normalize=True)[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("level", "first"), [(-7, 0.869), (-9, 0.1086)])
def test_small_features_keep_their_digits(device, dtype, level, first):
    q = torch.full((1, 70, 1, 8), level, dtype=dtype, device=device)
    causal, v = ikt.CausalLinearAttention(8), torch.ones_like(q)
    out, step = causal(q, q, v), ikt.RecurrentLinearAttention(8)(q[:, 0], q[:, 0], v[:, 0])[0]
    assert out.dtype == step.dtype == dtype
    assert [out[0, 0, 0, 0].item(), step[0, 0, 0].item()] == pytest.approx([first] * 2, rel=1e-2)
    assert relative_error(out, causal(q.float(), q.float(), v.float())) < 1e-2


def test_the_modules(device):
    q, k, v = qkv(device)
    causal, recurrent = ikt.CausalLinearAttention(8), ikt.RecurrentLinearAttention(8)
    lengths = torch.tensor([40, 17], device=device)
    kept = (torch.arange(40, device=device) < lengths[:, None]).float()
    expected = elu_attention(q, k, v, kept[..., None, None])
    mask = SimpleNamespace(lower_triangular=True)
    for key_lengths in (lengths, SimpleNamespace(float_matrix=kept)):
        assert relative_error(causal(q, k, v, mask, None, key_lengths), expected) < 1e-5
    assert relative_error(causal(q[:1], k[:1, :17], v[:1, :17])[:, :17], expected[:1, :17]) < 1e-5
    assert relative_error(causal(q[1:], k[1:, :17], v[1:, :17]), expected[1:]) < 1e-5
    assert relative_error(causal(q[:, :9], k, v), expected[:, :9]) < 1e-5
    state = None
    for t in range(17):
        out, state = recurrent(q[:, t], k[:, t], v[:, t], state)
        assert relative_error(out, expected[:, t]) < 1e-5
    with pytest.raises(ValueError, match="initial_state has shape"):
        recurrent(q[:1, 0], k[:1, 0], v[:1, 0], state)
    with pytest.raises(RuntimeError, match="attn_mask"):
        causal(q, k, v, SimpleNamespace(lower_triangular=False))


def test_replicas_in_threads(device):
    module = pickle.loads(pickle.dumps(copy.deepcopy(ikt.CausalLinearAttention(8))))
    inputs = qkv(device, (8, 200, 3, 8, 6))

    def run(replica, *shards):
        shards = [shard.clone().requires_grad_() for shard in shards]
        out = replica(*shards)
        return out.detach(), *torch.autograd.grad(out, shards, out.detach())

    replicas = [module._replicate_for_data_parallel() for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, replicas, *(tensor.split(1) for tensor in inputs)))
    for shards, whole in zip(zip(*results, strict=True), run(module, *inputs), strict=True):
        assert relative_error(torch.cat(shards), whole) < 1e-6


@pytest.mark.gpu
def test_data_parallel():
    module, inputs = ikt.CausalLinearAttention(8), qkv("cuda:0", (4, 40, 3, 8, 6))
    assert torch.equal(nn.DataParallel(module, [0, 0])(*inputs), module(*inputs))


def test_the_performer_recipe(device):
    """As in docs/attention.md, against performer-pytorch's formula."""
    torch.manual_seed(0)
    q, k, v = (2 * x.transpose(1, 2) for x in qkv(device, (1, 150, 2, 64, 64)))
    projection = torch.randn(266, 64, device=device)

    def features(x, axes):
        logits = x @ projection.T * 64**-0.25
        logits = logits - logits.amax(axes, keepdim=True) - x.square().sum(-1, keepdim=True) / 16
        return (logits.exp() + 1e-4) * 266**-0.5

    q, k = features(q, -1), features(k, (-1, -2))
    denominators = (q.double() * (k.double().cumsum(-2) + 1e-6)).sum(-1, keepdim=True)
    assert denominators.min() < 1e-7
    expected = masked_product(q, k, v) / denominators

    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    batch, _, heads, size = k.shape
    start = k.new_zeros(batch, heads, size, v.shape[-1]), k.new_full((batch, heads, size), 1e-6)
    out, _ = ikt.linear_attention(q, k, v, scale=1.0, initial_state=start, normalize=True, eps=0.0)
    assert relative_error(out.transpose(1, 2), expected) < 1e-5
    with_defaults, _ = ikt.linear_attention(q, k, v, normalize=True)
    assert relative_error(with_defaults.transpose(1, 2), expected) > 0.5


def peer(name):
    return pytest.importorskip(
        f"fast_transformers.{name}", reason="pytorch-fast-transformers is not installed"
    )


def test_fast_transformers_product():
    results = []
    for product in (ikt.causal_dot_product, peer("causal_product").causal_dot_product):
        inputs = [tensor.requires_grad_() for tensor in qkv("cpu", (2, 3, 200, 20, 33))]
        out = product(*inputs)
        results.append([out, *torch.autograd.grad(out, inputs, inputs[2].detach())])
    assert all(relative_error(*pair) < 1e-5 for pair in zip(*results, strict=True))


@pytest.mark.parametrize("favor", [False, True])
def test_fast_transformers_layers(favor):
    masks, x = peer("masking"), qkv("cpu", (2, 30, 1, 16, 16))[0][:, :, 0]
    lengths = masks.LengthMask(torch.tensor([30, 11]))
    feature_map = peer("feature_maps").Favor.factory(n_dims=32) if favor else None
    results = []
    for causal, recurrent in [
        (ikt, ikt),
        (peer("attention"), peer("recurrent.attention.self_attention")),
    ]:
        torch.manual_seed(0)
        layer = peer("attention").AttentionLayer(
            causal.CausalLinearAttention(8, feature_map), 16, 2
        )
        out = layer(x, x, x, masks.TriangularCausalMask(30), lengths, lengths)
        module, state = recurrent.RecurrentLinearAttention(8, feature_map), None
        for token in x.view(2, 30, 2, 8).unbind(1):
            last, state = module(token, token, token, state)
        results.append([out, last, *state])
    assert all(relative_error(*pair) < 1e-5 for pair in zip(*results, strict=True))


def test_the_example_learns_and_its_steps_match_one_pass(device):
    example = runpy.run_path(str(ROOT / "examples" / "character_model.py"))
    torch.manual_seed(0)
    # Each symbol comes twice, so the next one cannot be told without attention.
    text = torch.arange(400, device=device) // 2 % 5
    model = example["Model"](5).to(device)
    assert example["train"](model, text, 25) < math.log(2) / 3
    tokens, logits = example["decode"](model, text[:9], 20)
    at_once, _ = model(torch.cat([text[:9], tokens[:-1]])[None])
    assert relative_error(logits, at_once[0, 8:]) < 1e-5
