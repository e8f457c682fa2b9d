"""Small models with random weights, patched and not."""

import importlib
import inspect

import pytest
import torch

import isokern as ik
import isokern.transformers as adapter
from support import relative_error

transformers = pytest.importorskip("transformers", minversion="5.27")

# Each configuration takes those of these that it knows.
SIZES = {
    "vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.2,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8, "linear_value_head_dim": 12, "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "linear_head_dim": 8, "linear_num_heads": 2,
    "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8, "num_experts": 2,
    "num_local_experts": 2, "n_routed_experts": 2, "num_experts_per_tok": 2, "n_group": 1,
    "topk_group": 1, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8, "v_head_dim": 8, "hc_lowrank": 4, "shared_intermediate_size": 8,
    "mamba_n_heads": 4, "mamba_d_head": 16, "mamba_n_groups": 2, "mamba_d_state": 8,
    "mamba_chunk_size": 8, "chunk_size": 8, "n_groups": 2,
}  # fmt: skip
INDEXED = {
    "layer_types": ["linear_attention", "indexed_attention"], "indexer_n_heads": 2,
    "indexer_kv_heads": 1, "indexer_head_dim": 16, "indexer_budget": 32,
    "indexer_compress_ratio": 4,
}  # fmt: skip
OWN_SIZES = {
    "bamba": {"attn_layer_indices": [1]},
    "falcon_h1": {"mamba_d_ssm": 64},
    "glm5_next": {**INDEXED, "qk_rope_head_dim": 0, "index_head_dim": 8, "index_n_heads": 2},
    "mamba2": {"num_heads": 4, "state_size": 8, "layer_types": None},
    "nemotron_h": {
        "mamba_num_heads": 4,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "layers_block_type": ["linear_attention", "full_attention"],
    },
    "qwen4": INDEXED,
    "qwen4_exp": INDEXED,
    "qwen4_moe": INDEXED,
    "zamba2": {"n_mamba_heads": 4, "layers_block_type": ["linear_attention", "hybrid"]},
}


@pytest.fixture(autouse=True)
def _unpatched():
    yield
    adapter.unpatch()


def small_model(family):
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    classes = {
        name: one
        for name, one in vars(module).items()
        if getattr(one, "__module__", "") == module.__name__
    }
    ending = "ForConditionalGeneration" if family == "glm5_next" else "ForCausalLM"
    model_class = next(one for name, one in classes.items() if name.endswith(ending))
    config_class = model_class.config_class.sub_configs.get("text_config", model_class.config_class)
    known, sizes = inspect.signature(config_class).parameters, SIZES | OWN_SIZES.get(family, {})
    config = config_class(**{name: size for name, size in sizes.items() if name in known})
    if config_class is not model_class.config_class:
        vision = {
            "depth": 1,
            "hidden_size": 8,
            "intermediate_size": 8,
            "num_heads": 1,
            "out_hidden_size": 32,
            "projection_intermediate_size": 8,
        }
        config = model_class.config_class(text_config=config, vision_config=vision)
    torch.manual_seed(0)
    return model_class(config)


def behaviour(model, device):
    """For a batch whose second row is padded on the left."""
    tokens = torch.randint(2, 50, (2, 21), generator=torch.Generator().manual_seed(0)).to(device)
    mask = torch.ones_like(tokens)
    tokens[1, :5] = mask[1, :5] = 0
    logits = model.train()(tokens, attention_mask=mask, use_cache=False).logits[mask.bool()]
    names, weights = zip(*model.named_parameters(), strict=True)
    gradients = torch.autograd.grad(logits.sin().sum(), weights, materialize_grads=True)
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    generated = model.eval().generate(tokens, attention_mask=mask, max_new_tokens=3, **options)
    return {
        "logits": logits,
        "generated": torch.stack(generated.logits),
        **dict(zip(names, gradients, strict=True)),
    }


@pytest.mark.parametrize("family", adapter.FAMILIES)
def test_logits_gradients_and_generation_match(device, family, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = small_model(family).to(device)
    expected = behaviour(model, device)
    assert adapter.patch([family]) == [family]
    steps, forward = set(), ik._native.attention_forward

    def watched(q, *rest, **named):
        steps.add(q.ndim == 3 or named.get("is_step", False))
        return forward(q, *rest, **named)

    monkeypatch.setattr(ik._native, "attention_forward", watched)
    found = behaviour(model, device)
    assert steps == {False, True}, "both the prefill and the step must reach the library"
    for name, value in expected.items():
        assert (found[name] - value).norm() <= 1e-3 * value.norm() + 1e-5, name
    assert all(
        relative_error(found[name], expected[name]) < 3e-5 for name in ("logits", "generated")
    )


@pytest.mark.parametrize("family", ["qwen3_5", "kimi_linear", "mamba2"])
def test_a_bfloat16_model_with_a_prefill_in_two_parts(device, family):
    model = small_model(family).to(device, torch.bfloat16).eval()
    tokens = torch.arange(2, 42, device=device)[None]
    with torch.no_grad():
        expected = model(tokens).logits
        adapter.patch(family)
        first = model(tokens[:, :30], use_cache=True)
        cache = {name: value for name, value in first.items() if name != "logits"}
        rest = [model(part, use_cache=True, **cache).logits for part in tokens[:, 30:].split(9, 1)]
    assert relative_error(torch.cat([first.logits, *rest], 1), expected) < 3e-2


def test_mamba2_keeps_packed_sequences_apart():
    module = importlib.import_module("transformers.models.mamba2.modeling_mamba2")
    torch.manual_seed(0)
    x, dt, (B, C) = torch.randn(1, 12, 4, 3), torch.rand(1, 12, 4), torch.randn(2, 1, 12, 2, 5)
    A, parts = -torch.rand(4), (slice(5), slice(5, 12))
    apart = [module.mamba2_chunk_scan(x[:, p], dt[:, p], A, B[:, p], C[:, p], 4) for p in parts]
    adapter.patch("mamba2")
    packed = module.mamba2_chunk_scan(
        x, dt, A, B, C, 4, seq_idx=(torch.arange(12)[None] >= 5).int()
    )
    assert relative_error(packed, torch.cat(apart, 1)) < 1e-5


def test_unpatch_undoes_any_number_of_patches():
    module = importlib.import_module("transformers.models.qwen3_5.modeling_qwen3_5")
    before = module.torch_chunk_gated_delta_rule
    assert adapter.patch() == adapter.patch() == list(adapter.FAMILIES)
    assert module.torch_chunk_gated_delta_rule is not before
    adapter.unpatch()
    assert module.torch_chunk_gated_delta_rule is before
    with pytest.raises(ik.InputError, match="'llama' is not one of the families"):
        adapter.patch(["llama"])
