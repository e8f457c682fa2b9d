"""random_split, the samplers and the DataLoader."""

import itertools
import json
import random
import tracemalloc

import numpy as np
import pytest
import torch
import torch.utils.data
from hypothesis import given
from hypothesis import strategies as st

import isokern as ik
import isokern.torch as ikt

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(is empty|Length of split|worker processes|use of fork)")
]


def order(n, seed, stream=0):
    return ik.random.permutation(n, seed, stream).tolist()


def items(loader):
    return [item for batch in loader for item in batch.tolist()]


def take(iterable, count):
    return list(itertools.islice(iterable, count))


def saved(stateful):
    """States are plain values, so any checkpoint format holds them."""
    return json.loads(json.dumps(stateful.state_dict()))


# ---- Splits ----


def test_a_split_is_the_same_for_any_generator(device):
    torch.manual_seed(42)
    for generator in (None, ikt.Generator(42), torch.Generator(device).manual_seed(42)):
        with torch.device(device):
            parts = ikt.random_split("abcdefghij", [8, 2], generator)
        assert [part.indices for part in parts] == [[4, 0, 7, 1, 3, 5, 9, 8], [6, 2]]
        assert list(parts[1]) == ["g", "c"]


@given(st.integers(0, 3000), st.lists(st.integers(0, 50), min_size=1, max_size=9).filter(any))
def test_part_sizes_are_torchs(n, weights):
    fractions = [weight / sum(weights) * (1 - 1e-15) for weight in weights]  # torch wants sum <= 1
    parts = [part.indices for part in ikt.random_split(range(n), fractions, ikt.Generator(1))]
    assert [*map(len, parts)] == [*map(len, torch.utils.data.random_split(range(n), fractions))]
    assert [*itertools.chain(*parts)] == order(n, 1)
    assert parts == [part.tolist() for part in ik.random.split(n, fractions, 1)]


@pytest.mark.parametrize("narrow", [np.float32, np.float16, torch.tensor])
def test_narrow_fractions(narrow):
    assert [*map(len, ikt.random_split(range(100), narrow([0.7, 0.2, 0.1])))] == [70, 20, 10]
    assert [*map(len, ik.random.split(100, narrow([0.7, 0.2, 0.1]), 0))] == [70, 20, 10]
    assert sum(map(len, ik.random.split(10**5, narrow([0.6, 0.3, 0.1]), 0))) == 10**5
    for n, first in itertools.product((7, 100, 333), (0.29, 0.57, 0.25)):
        fractions = narrow([first, 0.5 - first, 0.5]) if first < 0.5 else narrow([first, 1 - first])
        if sum(fractions) == 1:
            theirs = torch.utils.data.random_split(range(n), fractions)
            assert [*map(len, ikt.random_split(range(n), fractions))] == [*map(len, theirs)]
    with pytest.raises(ik.InputError, match=r"sum to 0\.8"):
        ikt.random_split(range(100), narrow([0.75, 0.125]))


def test_twenty_fractions_of_a_twentieth():
    assert [len(part) for part in ikt.random_split(range(103), [0.05] * 20)] == [6] * 3 + [5] * 17


def test_an_empty_part_gets_a_warning():
    with pytest.warns(UserWarning, match="part 1 of the split is empty"):
        assert [len(part) for part in ikt.random_split(range(5), [1, 0])] == [5, 0]


@pytest.mark.parametrize(
    ("lengths", "words"),
    [
        ([0.5, 0.6], "sum to 1.1"),
        ([1.5, -0.5], "1.5 is not between 0 and 1"),
        ([float("nan"), 1.0], "nan is not between"),
        ([8, 3], "sum to 11, but the dataset has 10"),
        ([12, -2], "a length is 12"),
        (["8", "2"], "must be numbers"),
    ],
)
def test_bad_lengths_are_named(lengths, words):
    with pytest.raises(ik.InputError, match=words):
        ikt.random_split(range(10), lengths)


# ---- Samplers ----


def test_epoch_e_is_stream_e():
    sampler = ikt.RandomSampler(range(9000), generator=ikt.Generator(3))
    assert isinstance(sampler, torch.utils.data.RandomSampler)
    assert len(sampler) == 9000
    assert list(sampler) == order(9000, 3, 0)
    assert take(sampler, 5) == order(9000, 3, 1)[:5]
    assert list(sampler) == order(9000, 3, 2)


def test_a_sampler_takes_torchs_arguments():
    assert sorted(ikt.RandomSampler(data_source=range(5))) == list(range(5))
    drawn = list(ikt.RandomSampler(range(50), True, 3, ikt.Generator(3)))
    assert drawn == ik.random.integers(0, 50, 3, 3).tolist()
    assert list(ikt.RandomSampler(range(50), ikt.Generator(3))) == order(50, 3)


def test_replacement_and_other_numbers_of_samples():
    def sample(**options):
        return list(ikt.RandomSampler(range(50), generator=ikt.Generator(3), **options))

    assert sample(replacement=True, num_samples=5000) == ik.random.integers(0, 50, 5000, 3).tolist()
    assert sample(num_samples=7) == order(50, 3)[:7]
    laps = sample(num_samples=120)
    assert (len(laps), laps[:50], sorted(laps[50:100])) == (120, order(50, 3), list(range(50)))
    assert laps[50:100] not in (order(50, 3), order(50, 3, 1))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("n", "ranks"), [(9000, 1), (9000, 2), (1000, 7), (3, 8), (0, 2)])
def test_ranks_share_one_order(n, ranks, drop_last):
    for rank in range(ranks):
        arguments = {"num_replicas": ranks, "rank": rank, "seed": 5, "drop_last": drop_last}
        places = list(torch.utils.data.DistributedSampler(range(n), shuffle=False, **arguments))
        assert list(ikt.DistributedSampler(range(n), shuffle=False, **arguments)) == places
        sampler = ikt.DistributedSampler(range(n), **arguments)
        assert len(sampler) == len(places)
        for epoch in (0, 3):
            sampler.set_epoch(epoch)
            whole = order(n, 5, epoch)
            assert list(sampler) == list(sampler) == [whole[place] for place in places]


def test_ten_billion_items_need_no_memory():
    n = 10**10
    tracemalloc.start()
    shuffled = take(ikt.RandomSampler(range(n), generator=ikt.Generator(1)), 64)
    shared = take(ikt.DistributedSampler(range(n), 8, 3, seed=1), 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shuffled == ik.random.Permutation(n, 1)[:64].tolist()
    assert shared == ik.random.Permutation(n, 1)[3 : 8 * 64 : 8].tolist()
    assert peak < 2**20


SAMPLERS = {
    "ours": lambda seed: ikt.RandomSampler(range(5000), generator=ikt.Generator(seed)),
    "torch's": lambda seed: ikt.RandomSampler(
        range(5000), generator=torch.Generator().manual_seed(seed)
    ),
    "laps": lambda seed: ikt.RandomSampler(
        range(900), generator=ikt.Generator(seed), num_samples=5000
    ),
    "replacement": lambda seed: ikt.RandomSampler(
        range(5000), generator=ikt.Generator(seed), replacement=True
    ),
    "distributed": lambda seed: ikt.DistributedSampler(range(14999), 3, 2, seed=seed),
}


@pytest.mark.parametrize("done", [0, 1, 4096, 4999, 5000])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_resumes_in_mid_epoch(kind, done):
    sampler, resumed = SAMPLERS[kind](1), SAMPLERS[kind](2)
    list(sampler)
    epoch = iter(sampler)
    take(epoch, done)
    resumed.load_state_dict(saved(sampler))
    assert saved(resumed) == saved(sampler)
    rest = list(epoch)
    assert len(rest) == 5000 - done
    assert list(resumed) == rest
    assert list(resumed) == list(sampler)
    resumed.load_state_dict(saved(sampler))  # between epochs
    assert list(resumed) == list(sampler)


def test_a_distributed_epoch_resumes_on_another_number_of_ranks():
    sampler = ikt.DistributedSampler(range(120), 4, 0, seed=9)
    sampler.set_epoch(2)
    take(sampler, 6)
    for rank in range(3):
        resumed = ikt.DistributedSampler(range(120), 3, rank)
        resumed.load_state_dict(saved(sampler))
        resumed.set_epoch(2)
        assert list(resumed) == order(120, 9, 2)[24 + rank :: 3]
        resumed.load_state_dict(saved(sampler))
        resumed.set_epoch(3)
        assert list(resumed) == order(120, 9, 3)[rank::3]


def test_a_state_that_does_not_fit_is_refused():
    state = saved(SAMPLERS["ours"](0))
    for words, sampler in {
        "items = 5000, and the sampler 900": SAMPLERS["laps"](0),
        "another kind of generator": SAMPLERS["torch's"](0),
        "no DistributedSampler's state": SAMPLERS["distributed"](0),
    }.items():
        with pytest.raises(ik.InputError, match=words):
            sampler.load_state_dict(state)


# ---- Loaders ----

WORKERS = {
    "none": {},
    "forked": {"num_workers": 2, "multiprocessing_context": "fork"},
    "spawned": {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
}


@pytest.mark.parametrize("workers", WORKERS)
def test_a_loader_shuffles_and_resumes(workers):
    loader = ikt.DataLoader(range(50), 8, True, generator=ikt.Generator(6), **WORKERS[workers])
    assert items(loader) == order(50, 6, 0)
    epoch = iter(loader)
    assert len(epoch) == 7
    states = [saved(loader)] + [saved(loader) for _ in epoch]
    after_epoch = saved(loader)
    for batches in (0, 3, 6, 7):
        loader.load_state_dict(states[batches])
        assert items(loader) == order(50, 6, 1)[8 * batches :]
        assert items(loader) == order(50, 6, 2)
    loader.load_state_dict(after_epoch)
    assert items(loader) == order(50, 6, 2)


@pytest.mark.parametrize("kind", [ikt.DataLoader, torch.utils.data.DataLoader])
def test_a_sampler_in_either_loader(kind):
    sampler = ikt.RandomSampler(range(20), generator=ikt.Generator(1))
    unbatched = kind(range(20), None, sampler=sampler, **WORKERS["forked"])
    assert [list(unbatched), list(unbatched)] == [order(20, 1, 0), order(20, 1, 1)]
    batches = torch.utils.data.BatchSampler(ikt.DistributedSampler(range(20), 2, 1), 4, True)
    assert items(kind(range(20), batch_sampler=batches)) == order(20, 0)[1:16:2]


@pytest.mark.parametrize("workers", ["none", "forked"])
def test_a_loader_under_any_default_device(device, workers):
    torch.zeros(1, device=device)
    torch.manual_seed(4)
    torch.set_default_device(device)
    try:
        for generator in (
            None,
            torch.Generator().manual_seed(4),
            torch.Generator(device).manual_seed(4),
        ):
            loader = ikt.DataLoader(range(300), 32, True, generator=generator, **WORKERS[workers])
            assert items(loader) == order(300, 4)
            assert loader.generator is generator
    finally:
        torch.set_default_device(None)


class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        # Enough elements to start threads, which a forked child does not have.
        return random.random() + ikt.randperm(100_000)[index].item()


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_generator_seeds_the_workers(shuffle):
    def two_epochs(seed):
        options = {"shuffle": shuffle, "generator": ikt.Generator(seed), **WORKERS["forked"]}
        loader = ikt.DataLoader(Noise(), **options)
        return items(loader) + items(loader)

    ikt.randperm(100_000)
    first = two_epochs(1)
    assert first == two_epochs(1)
    assert len({*first, *two_epochs(2)}) == 16


class Shuffled(torch.utils.data.Sampler):
    def __init__(self, shuffle):
        self.shuffle = shuffle

    def __len__(self):
        return 20

    def __iter__(self):
        indices = list(range(20))
        self.shuffle(indices)
        return iter(indices)


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(20))


data = torch.utils.data
OTHER_ORDERS = {
    "in order": lambda: {},
    "a list": lambda: {"sampler": list(range(19, -1, -1))},
    "torch's": lambda: {"sampler": data.RandomSampler(range(20))},
    "weighted": lambda: {
        "sampler": data.WeightedRandomSampler([1] * 20, 20, True, ikt.Generator())
    },
    "distributed": lambda: {"sampler": data.DistributedSampler(range(20), 1, 0)},
    "Python's": lambda: {"sampler": Shuffled(random.shuffle)},
    "NumPy's": lambda: {"sampler": Shuffled(np.random.shuffle), **WORKERS["forked"]},
    "a stream": lambda: {"dataset": Stream()},
}


@pytest.mark.parametrize("kind", OTHER_ORDERS)
def test_a_loader_resumes_with_any_sampler(kind):
    loader, resumed = (
        ikt.DataLoader(**{"dataset": range(20), **OTHER_ORDERS[kind]()}, batch_size=3)
        for _ in range(2)
    )
    assert len(items(loader)) == 20
    if kind == "distributed":
        loader.sampler.set_epoch(1)
    epoch = iter(loader)
    take(epoch, 2)
    resumed.load_state_dict(saved(loader))
    rest = items(epoch)
    iter(resumed)  # trainers make iterators that they drop
    assert (len(rest), items(resumed)) == (14, rest)
    if kind == "weighted":
        assert items(resumed) == items(loader)
    resumed.load_state_dict(saved(loader))  # between epochs
    assert len(items(resumed)) == 20


def test_a_loader_refuses_what_does_not_fit():
    with pytest.raises(ik.InputError, match="3 batches, and the loader 5"):
        ikt.DataLoader(range(5)).load_state_dict(ikt.DataLoader(range(5), 2).state_dict())
    with pytest.raises(ValueError, match="mutually exclusive"):
        ikt.DataLoader(range(5), shuffle=True, sampler=[0])


def test_trainers_can_stop_the_workers():
    loader = ikt.DataLoader(range(9), 2, True, persistent_workers=True, **WORKERS["forked"])
    for _ in range(2):
        epoch = iter(loader)
        assert epoch is loader._iterator
        assert sorted(items(epoch)) == list(range(9))
        loader._iterator._shutdown_workers()
        assert not any(worker.is_alive() for worker in epoch._workers)
        loader._iterator = None
