import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmm_support import gaussian_model
from isokern.hmm import GaussianHMM
from support import ROOT

KINDS = ["diag", "spherical", "full", "tied"]


def shortfall(truth, x, lengths=None, **options):
    """Of a default fit's log likelihood for each step, which must also never have fallen."""
    model = GaussianHMM(truth.n_components, truth.covariance_type, random_state=0, **options)
    score = model.fit(x, lengths).score(x, lengths)
    assert (np.diff([*model.monitor_.history, score]) >= 0).all()
    return (truth.score(x, lengths) - score) / len(x)


def test_twenty_problems_of_3_to_10_states():
    reached = 0
    for seed in range(20):
        truth = gaussian_model(3 + seed % 8, 2 + seed % 3, KINDS[seed // 5], seed=seed)
        reached += shortfall(truth, truth.sample(2000, random_state=seed)[0]) < 0.01
    assert reached >= 19


@pytest.mark.parametrize("scale", [1e-6, 1e6, (1e-4, 1e4)])
def test_units_do_not_matter(scale):
    truth = gaussian_model(4, 2)
    truth.means_, truth.covars_ = truth.means_ * scale, truth.covars_ * np.outer(scale, scale)
    assert shortfall(truth, truth.sample(1500, random_state=0)[0]) < 0


def test_states_that_differ_only_in_spread_or_in_dynamics():
    spread = gaussian_model(3, 1, "diag", apart=0, stay=0.98)
    spread.covars_ = [[1e-5], [1e-4], [1e-3]]
    assert shortfall(spread, spread.sample(3000, random_state=0)[0]) < 0
    dynamics = gaussian_model(4, 2, lags=2, apart=0, stay=0.97)
    assert shortfall(dynamics, dynamics.sample(3000, random_state=0)[0], lags=2) < 0


def test_long_data_is_searched_on_a_sample(device):
    truth = gaussian_model(4, 2, seed=3)
    x, _ = truth.sample(60000, random_state=0)
    x[::7] = np.nan
    assert shortfall(truth, x, [100, 59000, 900], devices=device) < 1e-4


@pytest.mark.parametrize("burst", [30, 1])
def test_a_regime_that_the_sample_misses(burst):
    x, _ = gaussian_model(2, 2, apart=3).sample(100_000, random_state=0)
    x[50_300 : 50_300 + burst] += 40
    model = GaussianHMM(3 if burst > 1 else 2, "full", random_state=0).fit(x)
    # A burst is worth a spare state, but one outlier is not worth a state that is needed.
    assert (model.means_.min(1) > 30).sum() == (burst > 1)


def test_a_left_to_right_chain_keeps_its_zeros():
    truth = gaussian_model(5, 2, "diag")
    truth.startprob_, truth.transmat_ = np.eye(5)[0], 0.9 * np.eye(5) + 0.1 * np.eye(5, k=1)
    truth.transmat_[-1, -1] = 1
    x, lengths = np.vstack([truth.sample(60, seed)[0] for seed in range(20)]), [60] * 20
    model = GaussianHMM(5, init_params="mc", random_state=0)
    model.startprob_, model.transmat_ = truth.startprob_, truth.transmat_
    assert model.fit(x, lengths).score(x, lengths) > truth.score(x, lengths)
    assert not model.transmat_[truth.transmat_ == 0].any()


def awkward_tables():
    noise = np.random.default_rng(0).normal(size=(200, 2))
    return {
        "repeats": np.vstack([noise, np.full((100, 2), 3.0)]),
        "two values": np.sign(noise[:, [0, 0]]),
        "constant": np.full((50, 2), 7.0),
        "zeros": np.zeros((50, 2)),
        "constant column": noise * [1, 0],
        "equal columns": 1e4 * noise[:, [0, 0]],
        "outlier": np.vstack([noise, [[1e3, -1e8]], noise]),
        "as many rows as states": noise[:4],
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"covars_prior": 0}, {"lags": 1}], ids=str)
def test_states_that_collapse(kind, options):
    for name, x in awkward_tables().items():
        states = 4 - options.get("lags", 0)
        model = GaussianHMM(states, kind, random_state=0, n_init=2, n_iter=30, **options).fit(x)
        score, posteriors = model.score_samples(x)
        assert np.isfinite(score) and (np.diff([*model.monitor_.history, score]) >= 0).all(), name
        assert_allclose(posteriors.sum(1), 1, err_msg=name)
        model.covars_ = model._covars_  # which checks them


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_that_empties_keeps_its_parameters(device, kind):
    model = gaussian_model(3, 2, kind, n_iter=20, tol=-np.inf, covars_prior=0, devices=device)
    model.means_[1], model.means_[2] = 1e4, 3
    x = awkward_tables()["repeats"]
    history = model.fit(x).monitor_.history
    assert (model.means_[1] == 1e4).all() and model.transmat_[0, 1] == 0
    assert np.isfinite(model.score(x)) and (np.diff(history) > -1e-9 * abs(history[-1])).all()


def test_the_example_recovers_its_model(device, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(ROOT / "examples"), *sys.path])
    from autoregressive_hmm import run

    report = run(steps=5000, device=device, plot=tmp_path / "regimes.svg")
    assert report.log_likelihood > report.true_log_likelihood
    assert report.dynamics_error < 0.05 and report.states_found > 0.97
    assert (tmp_path / "regimes.svg").read_text().count("<polyline") == 3
