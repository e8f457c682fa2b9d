import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from hmm_support import chain
from support import TOLERANCE, relative_error

LENGTHS = [7, 0, 1, 36]


def tensors(device, kind="dense", states=5, dtype="float64", steps=44):
    logs = chain(kind, steps, states, dtype)
    return [torch.tensor(x, device=device, requires_grad=True) for x in logs]


def in_torch(emissions, start, matrix):
    totals = []
    for rows in emissions.split(LENGTHS):
        score = start
        for t, row in enumerate(rows):
            score = row + ((score[:, None] + matrix).logsumexp(0) if t else score)
        totals.append(score.logsumexp(0) * bool(len(rows)))
    return torch.stack(totals)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("states", [5, 33])
def test_weighted_gradients_match_autograd(backend, states, kind, dtype):
    logs = tensors(backend, kind, states, dtype)
    weights = torch.tensor([2, 1, -3, 0.5], device=backend)
    # autograd gives NaN at -inf, where the gradient is 0.
    wide = [x.detach().cpu().double().clamp(min=-1e9).requires_grad_() for x in logs]
    found = torch.autograd.grad((ikt.hmm_log_prob(*logs, LENGTHS) * weights).sum(), logs)
    wanted = torch.autograd.grad((in_torch(*wide) * weights.cpu()).sum(), wide)
    for ours, theirs in zip(found, wanted, strict=True):
        assert relative_error(ours, theirs) < TOLERANCE[dtype]
    assert not found[2][logs[2].isinf()].any()


def test_gradcheck_and_single_inputs(device):
    logs = tensors(device, states=2, steps=5)
    assert torch.autograd.gradcheck(lambda *x: ikt.hmm_log_prob(*x, [2, 3]), logs)
    wanted = torch.autograd.grad(ikt.hmm_log_prob(*logs), logs)
    for index, right in enumerate(wanted):
        one = [x if i == index else x.detach() for i, x in enumerate(logs)]
        assert torch.equal(torch.autograd.grad(ikt.hmm_log_prob(*one), logs[index])[0], right)


def test_a_second_derivative_is_an_error(device):
    logs = tensors(device)
    (gradient,) = torch.autograd.grad(ikt.hmm_log_prob(*logs), logs[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivatives"):
        (gradient.square().sum() + logs[0].sum()).backward()


def test_strides_dtypes_and_forms_of_lengths(device):
    logs = [x.detach() for x in tensors(device, "sparse")]
    wanted = ikt.hmm_posteriors(*logs, LENGTHS)
    strided = [
        logs[0].T.contiguous().T,
        logs[1].repeat_interleave(2)[::2],
        logs[2].T.contiguous().T,
    ]
    on_device = torch.tensor(LENGTHS, dtype=torch.int32, device=device).repeat_interleave(2)[::2]
    for lengths in (np.array(LENGTHS), torch.tensor(LENGTHS), on_device):
        assert torch.equal(ikt.hmm_posteriors(*strided, lengths), wanted)
    assert ikt.hmm_log_prob(logs[0].float(), *logs[1:]).dtype == torch.float64
    halves = [x.bfloat16() for x in logs]
    assert torch.equal(ikt.hmm_log_prob(*halves), ikt.hmm_log_prob(*(x.float() for x in halves)))


def test_bad_arguments(device):
    logs = tensors(device)
    for function in (ikt.hmm_log_prob, ikt.hmm_posteriors, ikt.hmm_viterbi):
        for lengths, words in (([40, 5], "sum to 45"), ([45, -1], "negative")):
            with pytest.raises(ik.InputError, match=words):
                function(*logs, torch.tensor(lengths, device=device))
        with pytest.raises(ik.InputError, match="log_start must be a tensor"):
            function(logs[0], [0] * 5, logs[2])
    assert ikt.hmm_log_prob(logs[0], logs[1], logs[2] * np.nan, LENGTHS).isnan().all()


def test_it_compiles_whole():
    logs, lengths = tensors("cpu"), torch.tensor(LENGTHS)
    compiled = torch.compile(ikt.hmm_log_prob, backend="aot_eager", fullgraph=True)
    found, wanted = (
        torch.autograd.grad(function(*logs, lengths).sum(), logs)
        for function in (compiled, ikt.hmm_log_prob)
    )
    assert all(map(torch.equal, found, wanted))


@pytest.mark.gpu
def test_devices_must_agree():
    logs = tensors("cuda:0")
    with pytest.raises(ik.DeviceError, match="log_start is on cpu"):
        ikt.hmm_log_prob(logs[0], logs[1].cpu(), logs[2])


@pytest.mark.gpu
def test_a_graph_replays_with_new_lengths():
    logs = [x.detach() for x in tensors("cuda:0", "left to right", steps=6000)]
    lengths, graph = torch.tensor([3000, 3000], device="cuda:0"), torch.cuda.CUDAGraph()
    ikt.hmm_posteriors(*logs, lengths)
    with torch.cuda.graph(graph):
        posteriors = ikt.hmm_posteriors(*logs, lengths)
    lengths.copy_(torch.tensor([5900, 100]))
    graph.replay()
    assert torch.equal(posteriors, ikt.hmm_posteriors(*logs, [5900, 100]))


@pytest.mark.gpu
@pytest.mark.parametrize(("states", "lengths"), [(32, None), (128, [4] * 5000)])
def test_memory_is_linear_in_the_table(states, lengths):
    logs = tensors("cuda:0", states=states, steps=20000)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ikt.hmm_log_prob(*logs, lengths).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 4.5 * logs[0].nbytes
