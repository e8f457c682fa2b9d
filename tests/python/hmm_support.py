"""Textbook recursions in the log domain, and inputs, for the hidden Markov models' tests."""

import numpy as np
import torch

import isokern as ik
import isokern.torch as ikt


def log_sum(logs, axis):
    return np.logaddexp.reduce(logs, axis=axis)


def reference(emissions, start, matrix):
    """One sequence's likelihood, posteriors and counts. Rows are rescaled, to keep digits."""
    emissions, start, matrix = (np.asarray(x, np.float64) for x in (emissions, start, matrix))
    forward, backward = np.zeros((2, *emissions.shape))
    counts, total = np.zeros(matrix.shape), 0.0
    for t, row in enumerate(emissions):
        forward[t] = row + (log_sum(forward[t - 1, :, None] + matrix, 0) if t else start)
        total += (scale := log_sum(forward[t], 0))
        if scale == -np.inf:
            return total, np.zeros(emissions.shape), counts
        forward[t] -= scale
    for t in range(len(emissions) - 2, -1, -1):
        ahead = matrix + (emissions[t + 1] - emissions[t + 1].max() + backward[t + 1])
        backward[t] = log_sum(ahead, 1)
        counts += np.exp(forward[t, :, None] + ahead - log_sum(forward[t] + backward[t], 0))
        backward[t] -= backward[t].max()
    both = forward + backward
    return total, np.exp(both - log_sum(both, 1)[:, None]), counts


def reference_path(emissions, start, matrix):
    emissions, score, matrix = (np.asarray(x, np.float64) for x in (emissions, start, matrix))
    if not len(emissions):
        return 0.0, np.zeros(0, int)
    previous = []
    for row in emissions[:-1]:
        scores = (score + row)[:, None] + matrix
        previous.append(scores.argmax(0))
        score = scores.max(0)
    path = [(score + emissions[-1]).argmax()]
    for choices in reversed(previous):
        path.append(choices[path[-1]])
    return (score + emissions[-1]).max(), np.array(path[::-1])


def chain(kind, steps, states, dtype="float64", seed=0):
    """Log emissions, start and transitions."""
    rng = np.random.default_rng(seed)
    emissions, start = 2 * rng.normal(size=(steps, states)), rng.normal(size=states)
    matrix = rng.normal(size=(states, states))
    offset = np.subtract.outer(*[np.arange(states)] * 2)
    if kind == "sticky":  # forgets over thousands of steps
        emissions, matrix = emissions / 200, matrix + 7 * np.eye(states) + np.log(states)
    elif kind == "left to right":  # never forgets
        matrix[(offset > 0) | (offset < -1)] = start[1:] = -np.inf
        emissions *= 10
    elif kind == "sparse":  # the past and the future disagree by more than a float64 holds
        matrix[(rng.random(matrix.shape) < 0.7) & (offset % states != 1 % states)] = -np.inf
        emissions *= 400
    elif kind == "cycle":
        matrix[offset % states != 1 % states] = -np.inf
    return [x.astype(dtype) for x in (emissions, start, matrix)]


def run(device, emissions, start, matrix, lengths=None):
    """Likelihoods, posteriors, counts, best scores and the path, as NumPy arrays."""
    if device == "cpu":
        arguments = emissions, start, matrix, lengths
        return *ik.hmm.forward_backward(*arguments), *ik.hmm.viterbi(*arguments)
    logs = [torch.tensor(x.copy(), device=device) for x in (emissions, start, matrix)]
    total = ikt.hmm_log_prob(*logs[:2], logs[2].requires_grad_(), lengths)
    (counts,) = torch.autograd.grad(total.sum(), logs[2])
    found = total, ikt.hmm_posteriors(*logs, lengths), counts, *ikt.hmm_viterbi(*logs, lengths)
    return [x.detach().cpu().numpy() for x in found]


def gaussian_model(states, d, kind="full", lags=0, seed=0, apart=2.0, stay=0.9, **options):
    rng = np.random.default_rng(seed)
    model = ik.hmm.GaussianHMM(states, kind, lags=lags, **{"init_params": "", **options})
    model.startprob_ = rng.dirichlet(np.full(states, 3))
    model.transmat_ = stay * np.eye(states) + (1 - stay) * rng.dirichlet(np.ones(states), states)
    model.means_ = apart * rng.normal(size=(states, d))
    roots = rng.normal(size=(states, d, d)) / np.sqrt(2 * d)
    full = roots @ roots.swapaxes(1, 2) + 0.3 * np.eye(d)
    variances = rng.uniform(0.3, 1.5, (states, d))
    model.covars_ = {"full": full, "tied": full[0], "diag": variances}.get(kind, variances[:, 0])
    if lags:
        turns = np.linalg.qr(rng.normal(size=(states, lags, d, d)))[0]
        model.coefs_ = 0.8 / lags * turns
    return model


def copy_of(model, kind=ik.hmm.GaussianHMM, **options):
    """Another model, of any class, with the same parameters."""
    copy = kind(model.n_components, model.covariance_type, **{"init_params": "", **options})
    for name in ("startprob_", "transmat_", "means_", "_covars_", "coefs_"):
        if hasattr(model, name):
            setattr(copy, name, getattr(model, name).copy())
    return copy
