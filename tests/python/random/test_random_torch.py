"""Generators, random tensors and CUDA graphs."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from isokern.random import permutation


def assert_equal(tensor, array):
    assert np.array_equal(tensor.cpu().numpy(), array)


def test_call_k_uses_stream_k(device):
    where = {"generator": ikt.Generator(42), "device": device}
    for stream, n in enumerate([3, 0, 30000]):
        order = ikt.randperm(n, **where)
        assert (order.device, order.dtype) == (torch.device(device), torch.int64)
        assert_equal(order, permutation(n, 42, stream))
    assert_equal(ikt.rand(3, 4, **where), ik.random.uniform((3, 4), 42, 3))
    assert_equal(ikt.randn((5,), dtype=torch.float64, **where), ik.random.normal(5, 42, 4, 0, "f8"))
    assert_equal(ikt.randint(-3, 9, (2, 5), **where), ik.random.integers(-3, 9, (2, 5), 42, 5))
    assert_equal(ikt.randperm(9, where["generator"]), permutation(9, 42, 6))


def test_a_generators_state_travels():
    generator = ikt.Generator(-1)
    assert generator.initial_seed() == torch.Generator().manual_seed(-1).initial_seed()
    ikt.rand(1, generator=generator)
    restored = ikt.Generator(5).set_state(generator.get_state())
    for twin in (restored, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))):
        assert_equal(ikt.randperm(50, twin), permutation(50, 2**64 - 1, 1))
    assert_equal(ikt.randperm(50, generator.manual_seed(8)), permutation(50, 8))
    with pytest.raises(ik.InputError, match="get_state"):
        generator.set_state(torch.get_rng_state())


def test_threads_get_a_stream_each():
    generator = ikt.Generator(1)
    with ThreadPoolExecutor(8) as pool:
        orders = pool.map(lambda _: ikt.randperm(300, generator).tolist(), range(200))
    assert sorted(orders) == sorted(permutation(300, 1, stream).tolist() for stream in range(200))


@pytest.mark.parametrize("home", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_torch_generator_of_any_device(home, device):
    generator = torch.Generator(home).manual_seed(2**63 + 5)
    assert_equal(ikt.randperm(500, generator, device), permutation(500, 2**63 + 5))
    state = generator.get_state()
    later = [tuple(ikt.randperm(500, generator, device).tolist()) for _ in range(700)]
    assert len({tuple(permutation(500, 2**63 + 5)), *later}) == 701
    again = ikt.randperm(500, generator.set_state(state))
    assert again.device == torch.device(home)
    assert tuple(again.tolist()) == later[0]
    torch.rand(1, generator=generator.manual_seed(3), device=home)
    assert ikt.randperm(500, generator, device).tolist() != permutation(500, 3).tolist()


@pytest.mark.parametrize("n", [3, 29999, 30000, 30003])
def test_torchs_own_seeding_governs(device, n):
    for _ in range(2):
        (torch.manual_seed if device == "cpu" else torch.cuda.manual_seed_all)(12)
        assert_equal(ikt.randperm(n, device=device), permutation(n, 12))


def test_the_default_device_and_dtype(device):
    with torch.device(device):
        assert ikt.randn(2, generator=ikt.Generator(0)).device == torch.device(device)
        assert ikt.randn(2, generator=torch.Generator()).device.type == "cpu"
    torch.set_default_dtype(torch.float64)
    try:
        assert ikt.rand(2).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_ways_to_give_a_size():
    def seeded(function, *arguments, **options):
        return function(*arguments, generator=ikt.Generator(2), **options).tolist()

    assert seeded(ikt.rand, 2, 3) == seeded(ikt.rand, [2, 3]) == seeded(ikt.rand, size=(2, 3))
    assert seeded(ikt.randn, ()) == seeded(ikt.randn, torch.Size([1]))[0]
    expected = seeded(ikt.randint, 0, 70, (9,))
    assert seeded(ikt.randint, 70, (9,)) == seeded(ikt.randint, 70, size=(9,)) == expected
    assert seeded(ikt.randint, high=70, size=[9], dtype=torch.float32) == expected
    assert ikt.randn(2, requires_grad=True).is_leaf
    for incomplete in (ikt.rand, lambda: ikt.randint(5)):
        with pytest.raises(TypeError, match="size"):
            incomplete()


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float16, 11), (torch.bfloat16, 8)])
def test_half_precision(device, dtype, bits):
    where = {"generator": ikt.Generator(6), "device": device, "dtype": dtype}
    leading_bits = ik.random.bits(50000, 6) >> (32 - bits)
    assert_equal(ikt.rand(50000, **where).double(), leading_bits / 2**bits)
    rounded = torch.from_numpy(ik.random.normal(999, 6, 1)).to(dtype)
    assert torch.equal(ikt.randn(999, **where).cpu(), rounded)
    assert_equal(ikt.randperm(2**bits + 1, **where).long(), permutation(2**bits + 1, 6, 2))
    with pytest.raises(ik.InputError, match="too narrow"):
        ikt.randperm(2**bits + 2, **where)


def test_a_refused_call_names_the_cause_and_does_not_count(device):
    where = {"generator": ikt.Generator(0), "device": device}
    for words, call in {
        "uint8 is too narrow": lambda: ikt.randperm(300, dtype=torch.uint8, **where),
        "n is -1": lambda: ikt.randperm(-1, **where),
        "n is 9223372036854775808": lambda: ikt.randperm(2**63, **where),
        "high is 5": lambda: ikt.randint(5, 5, (1,), **where),
        "bool is too narrow": lambda: ikt.randint(3, (1,), dtype=torch.bool, **where),
        "must be float32 or float64": lambda: ikt.randn(2, dtype=torch.int32, **where),
        "generator must be": lambda: ikt.randperm(2, 42, device),
    }.items():
        with pytest.raises(ik.InputError, match=words):
            call()
    assert_equal(ikt.randperm(256, dtype=torch.uint8, **where), permutation(256, 0))
    with pytest.raises(ik.DeviceError, match="meta"):
        ikt.randperm(3, device="meta")


@pytest.mark.filterwarnings("error::UserWarning")
def test_compiled_code_draws_afresh_on_each_call():
    generator = ikt.Generator(4)
    shuffle = torch.compile(lambda x: x[ikt.randperm(len(x), generator)] + 1, backend="eager")
    for stream in range(3):
        assert_equal(shuffle(torch.arange(40)), permutation(40, 4, stream) + 1)


# ---- The GPU ----


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


@pytest.mark.gpu
@pytest.mark.parametrize("n", [3, 1000, 30000, 5_000_000])
def test_each_replay_gives_the_next_permutation(n):
    # The graph outlives its generator.
    graph, order = captured(partial(ikt.randperm, n, ikt.Generator(7).to("cuda"), "cuda"))
    torch.ones(2, dtype=torch.int64, device="cuda")
    replays = []
    for _ in range(3):
        graph.replay()
        replays.append(order.clone())
    for stream, replay in enumerate(replays):
        assert_equal(replay, permutation(n, 7, stream))


@pytest.mark.gpu
def test_replays_and_eager_calls_share_one_sequence():
    generator = ikt.Generator(7)
    where = {"generator": generator, "device": "cuda"}
    ikt.randn(9, **where)  # a first draw does what `to` does
    graph, (order, noise) = captured(lambda: (ikt.randperm(999, **where), ikt.randn(9, **where)))

    def assert_replays_from(seed, stream):
        graph.replay()
        assert_equal(order, permutation(999, seed, stream))
        assert_equal(noise, ik.random.normal(9, seed, stream + 1))

    assert_replays_from(7, 1)
    assert_equal(ikt.randperm(999, **where), permutation(999, 7, 3))
    assert_equal(ikt.randperm(999, generator), permutation(999, 7, 4))
    state = generator.get_state()
    assert_replays_from(7, 5)
    generator.manual_seed(2)
    assert_replays_from(2, 0)
    generator.set_state(state)
    assert_replays_from(7, 5)
    assert_equal(ikt.randperm(999, copy.deepcopy(generator)), permutation(999, 7, 7))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_what_cannot_be_captured_says_so():
    for generator in (None, torch.Generator(), torch.Generator("cuda")):
        with pytest.raises(ik.InputError, match="torch generator cannot be captured"):
            captured(partial(ikt.randperm, 5, generator, "cuda"))
    with pytest.raises(ik.DeviceError, match="before the capture"):
        captured(lambda: ikt.randperm(5, ikt.Generator(0), "cuda"))


@pytest.mark.gpu
def test_a_draw_is_queued_on_the_current_stream_and_takes_no_other_memory():
    generator, stream = ikt.Generator(0).to("cuda"), torch.cuda.Stream()
    ikt.randperm(2**21, ikt.Generator(0), "cuda")  # loading a kernel may wait for the device
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(stream):
        torch.empty(2**21, dtype=torch.int64, device="cuda").zero_()  # the output reuses this block
        torch.cuda._sleep(10**9)
        order = ikt.randperm(2**21, generator, "cuda")
        assert not stream.query()
        assert torch.cuda.max_memory_allocated() - before == order.nbytes
    assert not order[:9].cpu().any()
    stream.synchronize()
    assert_equal(order, permutation(2**21, 0))
