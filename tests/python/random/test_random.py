"""`isokern.random` against the definition, on every back end."""

import hashlib
import json
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import isokern as ik
import random_reference as reference
from isokern.random import Permutation
from support import public_file

SEED, STREAM = 0xFEDCBA9876543210, 2**40 + 3
WORDS = st.integers(0, 2**64 - 1)

# Each kind of draw: the function, the reference for one element, and the dtype.
DRAWS = {
    "bits": (ik.random.bits, reference.bits, "uint32"),
    **{
        f"{name} {dtype}": (
            getattr(ik.random, name),
            partial(getattr(reference, name), dtype=dtype),
            dtype,
        )
        for name in ("uniform", "normal")
        for dtype in ("float32", "float64")
    },
    **{
        f"integers {low} {high}": (
            partial(ik.random.integers, low, high),
            partial(reference.integer, low=low, high=high),
            dtype,
        )
        for low, high, dtype in [
            (-128, 128, "int8"),
            (3, 30000, "int16"),
            (-5, 10**9, "int32"),
            (0, 2**32, "int64"),
            (0, 2**32 + 1, "int64"),
            (-(2**62), 2**63, "int64"),
            (-(2**63), 2**63, "int64"),
        ]
    },
}

# Every tile of the kernels holds a power of two of elements, from a vector to a thread's task.
EDGES = [
    2**power + more for power in (2, 4, 8, 9, 10, 11, 12, 13, 14, 15, 17) for more in (-1, 0, 1)
]
ROUND_EDGES = [2**power + more for power in (8, 12, 16, 22, 31, 32, 36) for more in (0, 1)]


def filled(device, dtype, length, fill, stride=1, margin=4):
    """What `fill(out=...)` writes on a device, with a check that it writes nothing else."""
    poison = np.full((length * stride + 2 * margin) * np.dtype(dtype).itemsize, 0x5A, np.uint8)
    buffer = torch.tensor(poison, device=device).view(getattr(torch, dtype))
    inside = slice(margin, margin + length * stride, stride)
    fill(out=buffer[inside])
    written = buffer.cpu().numpy()
    result = written[inside].copy()
    written[inside] = poison.view(dtype)[0]
    assert np.array_equal(written.view(np.uint8), poison)
    return result


def drawn(device, kind, length, offset=0, seed=SEED, stream=STREAM, **layout):
    function, _, dtype = DRAWS[kind]
    return filled(device, dtype, length, partial(function, length, seed, stream, offset), **layout)


def sliced(device, p, start=None, stop=None, step=None, dtype="int64", **layout):
    length = len(range(len(p))[start:stop:step])
    return filled(device, dtype, length, partial(p.slice, start, stop, step), **layout)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


# ---- Frozen values ----


def test_the_published_vectors(backend):
    vectors = json.loads(public_file("random-vectors.json").read_text())
    for case in vectors["philox"]:
        assert reference.philox(case["counter"], case["key"]) == case["out"]
        c0, c1, c2, c3 = case["counter"]
        if c1 < 2**31:  # an integer of full range is the top half of its block
            seed = case["key"][0] + (case["key"][1] << 32)
            top = drawn(
                backend, f"integers {-(2**63)} {2**63}", 1, c0 + (c1 << 32), seed, c2 + (c3 << 32)
            )
            assert int(top[0]) + 2**63 == case["out"][2] + (case["out"][3] << 32)
    for case in vectors["bits"]:
        words = drawn(backend, "bits", 6, case["offset"], case["seed"], case["stream"])
        assert words.tolist() == case["words"]
    for case in vectors["permutation"]:
        p = Permutation(case["n"], case["seed"], case["stream"])
        assert p[torch.tensor(case["index"], device=backend)].tolist() == case["value"]
        assert p.index(torch.tensor(case["value"], device=backend)).tolist() == case["index"]
        assert [sliced(backend, p, i, i + 1)[0] for i in case["index"]] == case["value"]


def test_the_values_in_the_docs():
    assert ik.random.permutation(10, 42).tolist() == [4, 0, 7, 1, 3, 5, 9, 8, 6, 2]
    assert ik.random.bits(2, 42).tolist() == [2632642643, 2012563771]
    assert ik.random.normal(4, 42).tolist() == [
        float.fromhex(x)
        for x in ("-0x1.5418d8p-1", "-0x1.776ed4p-1", "-0x1.2aa69cp+0", "-0x1.f76f4ap+0")
    ]
    assert ik.random.normal(2, 42, dtype="float64").tolist() == [
        float.fromhex(x) for x in ("-0x1.41a4bfce60384p-1", "-0x1.0f18c5c4ab3cdp+0")
    ]
    assert ik.random.integers(0, 100, 6, 42).tolist() == [46, 34, 32, 45, 65, 77]
    assert ik.random.integers(0, 10**12, 2, 42).tolist() == [340861549385, 454315601734]


# These digests are of the plain-Python reference's values. They must never change.
FROZEN_DRAWS = {
    "bits": "7ab17fba2f2eab6c",
    "uniform float32": "cfbff2dc5ab8a7ba",
    "uniform float64": "b2624c4751e42109",
    "normal float32": "b4fdc634f6f40076",
    "normal float64": "8620377b4bcad174",
    "integers -128 128": "7b4735acd6a56c6e",
    "integers 3 30000": "512a5532e062609b",
    "integers -5 1000000000": "b1a1e134ae2a830b",
    "integers 0 4294967296": "613c50d50c708106",
    "integers 0 4294967297": "4a02579b1bb82e48",
    "integers -4611686018427387904 9223372036854775808": "0d065050e7bbde84",
    "integers -9223372036854775808 9223372036854775808": "de53e0a622cfb6ab",
}
FROZEN_PERMUTATIONS = {
    256: "f2c62f60b982637d",
    257: "010a61812bdf03f8",
    4097: "a8301ae811e7bb69",
    65537: "a7b7129e57638671",
    1000000000: "aa726db39c0fb8e5",
    1000000000000000: "1f1b1bacf8cbdbf1",
}


def test_frozen_digests(backend):
    assert {kind: digest(drawn(backend, kind, 20000)) for kind in DRAWS} == FROZEN_DRAWS
    for n, frozen in FROZEN_PERMUTATIONS.items():
        assert digest(sliced(backend, Permutation(n, SEED, STREAM), 0, 20000)) == frozen


# ---- Draws ----


@pytest.mark.parametrize("kind", DRAWS)
def test_draws_match_the_reference_at_any_offset(backend, kind):
    for offset in (0, 1, 2, 3, 2**32 - 33, 2**33 - 33, 2**34 - 33, 2**63 - 70):
        expected = [DRAWS[kind][1](offset + i, SEED, STREAM) for i in range(70)]
        assert drawn(backend, kind, 70, offset).tolist() == expected


@pytest.mark.parametrize("kind", DRAWS)
def test_draws_agree_around_every_tile(backend, kind):
    start = 2**34 - 20000  # the block's number carries into its high word on the way
    whole = drawn(backend, kind, max(EDGES) + 4, start)
    for i in range(0, len(whole), 2003):
        assert whole[i] == DRAWS[kind][1](start + i, SEED, STREAM)
    for turn, length in enumerate([0, 1, *EDGES]):
        for skip, margin, stride in [(0, 4, 1), (turn % 4, 4 + turn % 4, 1), (1, 4, 1 + turn % 3)]:
            part = drawn(backend, kind, length, start + skip, margin=margin, stride=stride)
            assert np.array_equal(part, whole[skip : skip + length])


@pytest.mark.parametrize("kind", DRAWS)
def test_draws_have_the_bits_of_one_portable_thread(backend, kind):
    length = 2**19 if backend == "cpu" else 2**24
    ik.set_num_threads(3)
    result = drawn(backend, kind, length)
    ik.set_max_isa("portable")
    ik.set_num_threads(1)
    assert result.tobytes() == drawn("cpu", kind, length).tobytes()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 4e-7), ("float64", 1e-15)])
def test_normals_are_box_muller_to_rounding(dtype, tolerance):
    exact = [reference.normal_by_libm(k, 7, 0, dtype) for k in range(5000)]
    np.testing.assert_allclose(ik.random.normal(5000, 7, dtype=dtype), exact, rtol=tolerance)


@pytest.mark.parametrize("element", [1420926420, 141332358])
def test_the_most_extreme_words_give_sound_normals(backend, element):
    """These elements of seed 0 have a first word that is nearly all zeros, or nearly all ones."""
    pair = drawn(backend, "normal float32", 2, element, 0, 0)
    exact = [reference.normal_by_libm(element + i, 0, 0, "float32") for i in (0, 1)]
    assert pair.tolist() == [reference.normal(element + i, 0, 0, "float32") for i in (0, 1)]
    np.testing.assert_allclose(pair, exact, rtol=4e-7)
    assert np.abs(pair).max() > 6 or 0 < np.abs(pair).min() < 4e-4


@given(st.integers(-(2**63), 2**63 - 1), st.integers(1, 2**64), WORDS, WORDS)
def test_integers_for_any_bounds(low, width, seed, stream):
    high = min(low + width, 2**63)
    expected = [reference.integer(k, seed, stream, low, high) for k in range(9)]
    assert ik.random.integers(low, high, 9, seed, stream).tolist() == expected


def test_shapes_dtypes_and_negative_strides():
    assert np.array_equal(ik.random.normal((3, 5), 1).ravel(), ik.random.normal(15, 1))
    assert ik.random.uniform((), 1).shape == ()
    assert ik.random.uniform(2, 1, dtype=np.float64).dtype == np.float64
    assert ik.random.bits(0, 1).dtype == np.uint32
    backwards = np.empty(700, np.float32)
    ik.random.normal(700, 1, out=backwards[::-1])
    assert np.array_equal(backwards[::-1], ik.random.normal(700, 1))
    assert ik.random.bits(1, 5, offset=2**64 - 1)[0] == reference.bits(2**64 - 1, 5, 0)


# ---- Permutations ----


@pytest.mark.parametrize("n", sorted({0, 1, 2, 3, 1000, 29999, 30000, 30003, 65537, *EDGES}))
def test_a_whole_permutation_and_its_inverse(backend, n):
    p = Permutation(n, SEED, STREAM)
    whole = sliced(backend, p)
    assert np.array_equal(np.sort(whole), np.arange(n))
    some = range(0, n, 1 + n // 300)
    assert whole[some].tolist() == reference.permutation_at(n, SEED, STREAM, some)
    assert p.index(torch.tensor(whole, device=backend)).tolist() == list(range(n))
    assert np.array_equal(p[torch.arange(n, device=backend)].cpu(), whole)
    assert np.array_equal(sliced(backend, p, dtype="int32", margin=5), whole)
    assert np.array_equal(sliced(backend, p, 1, margin=5), whole[1:])
    assert np.array_equal(sliced(backend, p, step=-1, stride=3), whole[::-1])


@pytest.mark.parametrize("n", [*ROUND_EDGES, 2**32 - 1, 10**10, 2**61 - 1, 2**62 - 1, 2**62])
def test_slices_of_any_size_of_permutation(backend, n):
    p = Permutation(n, SEED, STREAM)
    for chosen in (slice(-20000, None), slice(5, None, n // 9001 + 1), slice(None, -20000, -1)):
        indices, values = (
            range(n)[chosen],
            sliced(backend, p, chosen.start, chosen.stop, chosen.step),
        )
        assert values[::97].tolist() == reference.permutation_at(n, SEED, STREAM, indices[::97])
        assert p.index(torch.tensor(values, device=backend)).tolist() == list(indices)


@pytest.mark.parametrize(
    ("dtype", "n"),
    [("int8", 128), ("uint8", 256), ("int16", 2**15), ("int32", 2**31), ("uint32", 2**32)],
)
def test_a_narrow_dtype_holds_what_it_can_and_no_more(backend, dtype, n):
    p = Permutation(n, 3)
    assert np.array_equal(sliced(backend, p, 0, 40000, dtype=dtype), p[:40000])
    with pytest.raises(ik.InputError, match=f"{dtype} is too narrow for values from 0 to {n}"):
        sliced(backend, Permutation(n + 1, 3), 0, 5, dtype=dtype)


@given(st.integers(1, 62).flatmap(lambda bits: st.integers(1, 2**bits)), WORDS, WORDS, st.data())
def test_any_element_matches_the_reference(n, seed, stream, data):
    indices = data.draw(st.lists(st.integers(0, n - 1), max_size=20))
    values = Permutation(n, seed, stream)[indices]
    assert values.tolist() == reference.permutation_at(n, seed, stream, indices)
    assert Permutation(n, seed, stream).index(values).tolist() == indices


@given(st.integers(0, 700).flatmap(lambda n: st.tuples(st.just(n), st.slices(n))))
def test_slices_mean_what_they_do_for_an_array(case):
    n, chosen = case
    assert np.array_equal(Permutation(n, 1)[chosen], ik.random.permutation(n, 1)[chosen])


def test_a_permutation_is_a_sequence():
    p, whole = Permutation(5000, 9, 2), ik.random.permutation(5000, 9, 2)
    assert whole.dtype == np.int64
    assert list(p) == whole.tolist() == np.asarray(p).tolist()
    assert (len(p), p[-1], p[np.uint8(7)], p.index(whole[33])) == (5000, whole[-1], whole[7], 33)
    assert type(p[0]) is type(p.index(0)) is int
    assert np.array_equal(p[[[1, -2], [3, 1]]], whole[[[1, -2], [3, 1]]])
    assert np.array_equal(p[np.arange(200, dtype=">i2")[::-3]], whole[199::-3])
    assert np.array_equal(p[3 :: 2**70], whole[3:4])
    assert 4999 in p and 5000 not in p and 0.5 not in p
    assert pickle.loads(pickle.dumps(p)) == p


@pytest.mark.parametrize("n", [0, 10, 1000, 10**12])
def test_the_first_index_out_of_range_is_named(backend, n):
    indices = torch.zeros(70000, dtype=torch.int64, device=backend)
    indices[[40000, 69999]] = n
    place = 40000 if n else 0
    for name, look_up in {
        "index": Permutation(n, 1).__getitem__,
        "value": Permutation(n, 1).index,
    }.items():
        with pytest.raises(
            ik.InputError, match=f"{name} {n}, at position {place}, is out of range"
        ):
            look_up(indices)


@pytest.mark.parametrize("index", [10, -11, 2**63, -(2**70), np.array([2**64 - 1], np.uint64)])
def test_an_index_out_of_range_is_an_index_error_too(index):
    with pytest.raises(IndexError, match="out of range for n = 10"):
        Permutation(10, 1)[index]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ik.random.permutation(-1, 0), "n is -1"),
        (lambda: Permutation(2**62 + 1, 0), "n is 4611686018427387905"),
        (lambda: ik.random.permutation(2**62, 0), "cannot make an array"),
        (lambda: ik.random.permutation(2.5, 0), "n must be an integer"),
        (lambda: Permutation(5, -1), "seed is -1"),
        (lambda: Permutation(5, 1).index(-1), "value -1 is out of range"),
        (lambda: Permutation(5, 1)[[0.5]], "dtype is float64"),
        (lambda: Permutation(5, 1)[torch.tensor([True])], "dtype is torch.bool"),
        (lambda: ik.random.bits(1, 0, 2**64), "stream is 18446744073709551616"),
        (lambda: ik.random.bits(-1, 0), "size is -1"),
        (lambda: ik.random.bits(2, 0, offset=2**64 - 1), "pass the end of the sequence"),
        (lambda: ik.random.integers(0, 2**40, 1, 0, offset=2**63), "pass the end of the sequence"),
        (lambda: ik.random.integers(3, 3, 1, 0), "high is 3"),
        (lambda: ik.random.integers(-1, 3, 1, 0, dtype="uint8"), "uint8 is too narrow"),
        (lambda: ik.random.normal(1, 0, dtype="int32"), "must be float32 or float64"),
        (lambda: ik.random.normal(3, 0, out=np.empty(4)), r"out has shape \(4,\)"),
        (lambda: ik.random.normal(3, 0, out=np.broadcast_to(0.0, 3)), "writeable"),
        (lambda: ik.random.normal(3, 0, out=torch.zeros(1).expand(3)), "zero stride"),
        (lambda: ik.random.split(9, [0.5, 0.4], 0), "sum to 0.9"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(ik.InputError, match=words):
        call()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_permutation_that_fills_the_gpu(dtype):
    p = Permutation(50_000_001, SEED)
    assert np.array_equal(sliced("cuda", p, dtype=dtype), p[:])


@pytest.mark.gpu
def test_more_than_2_to_the_32_elements():
    n = 2**32 + 5000
    if torch.cuda.mem_get_info()[0] < 9 * n:
        pytest.skip("needs 36 GiB on the GPU")
    out = ik.random.permutation(n, 4, out=torch.empty(n, dtype=torch.int64, device="cuda"))
    assert out.sum().item() % 2**64 == n * (n - 1) // 2 % 2**64
    assert np.array_equal(out[::400009].cpu(), Permutation(n, 4)[::400009])
    assert np.array_equal(out[-9000:].cpu(), Permutation(n, 4)[-9000:])
    normals = ik.random.normal(n, 4, out=out.view(torch.float32)[:n])
    assert np.array_equal(normals[-9000:].cpu(), ik.random.normal(9000, 4, offset=n - 9000))
    del out, normals
    torch.cuda.empty_cache()
