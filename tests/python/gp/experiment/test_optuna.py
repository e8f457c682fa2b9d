"""The sampler, inside Optuna."""

import math
import pickle

import pytest

import isokern as ik

optuna = pytest.importorskip("optuna")
from isokern.optuna import GPSampler  # noqa: E402

optuna.logging.set_verbosity(optuna.logging.ERROR)


def mixed(trial):
    rate = trial.suggest_float("rate", 1e-6, 1, log=True)
    depth, width = (
        trial.suggest_int("depth", 1, 21, step=2),
        trial.suggest_int("width", 1, 999, log=True),
    )
    share, kind = (
        trial.suggest_float("share", 0, 1, step=0.1),
        trial.suggest_categorical("kind", [None, "a", 3]),
    )
    trial.suggest_int("one", 4, 4)
    loss = (math.log10(rate) + 3) ** 2 + (depth - 7) ** 2 / 9 + math.log(width / 50) ** 2 / 3
    return loss + 9 * (share - 0.3) ** 2 + 2 * (kind != "a")


class Strict(optuna.samplers.RandomSampler):
    """Optuna draws a parameter afresh if the sampler's value is not allowed."""

    def sample_independent(self, study, trial, name, kind):
        assert trial.number < 10
        return super().sample_independent(study, trial, name, kind)


@pytest.mark.parametrize("sign", [1, -1])
def test_every_kind_of_parameter(sign):
    sampler = GPSampler(0, independent_sampler=Strict(0))
    study = optuna.create_study(sampler=sampler, direction="minimize" if sign > 0 else "maximize")
    study.optimize(lambda trial: sign * mixed(trial), 45)
    assert sign * study.best_value < 0.3 and study.best_params["kind"] == "a"


def test_a_seed_repeats_through_a_pickle():
    first, second = (optuna.create_study(sampler=GPSampler(3, 4)) for _ in range(2))
    first.optimize(mixed, 8)
    second.optimize(mixed, 6)
    second = pickle.loads(pickle.dumps(second))
    second.optimize(mixed, 2)
    assert [t.params for t in first.trials] == [t.params for t in second.trials]


def test_failures_are_avoided():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if x > 0.8:
            raise optuna.TrialPruned() if trial.number % 2 else ArithmeticError()
        return math.inf if x < 0.1 else -x

    study = optuna.create_study(sampler=GPSampler(0, 5))
    study.optimize(objective, 25, catch=ArithmeticError)
    assert study.best_value < -0.75 and sum(t.params["x"] > 0.85 for t in study.trials[10:]) <= 2


def test_running_trials_differ_until_none_is_left():
    study = optuna.create_study(sampler=GPSampler(0, 3))
    study.optimize(lambda trial: trial.suggest_int("k", 0, 5), 4)
    asked = [study.ask().suggest_int("k", 0, 5) for _ in range(7)]
    assert sorted(asked[:6]) == list(range(6))


def test_many_trials_threads_and_conditional_parameters():
    def objective(trial):
        x = trial.suggest_float("x", -1, 1)
        return (x - 0.3) ** 2 + (trial.suggest_float("extra", 0, 1) if x < 0 else 0)

    study = optuna.create_study(sampler=GPSampler(0))
    study.optimize(objective, 60, n_jobs=3)
    assert study.best_value < 1e-5


def test_several_objectives_are_refused():
    study = optuna.create_study(sampler=GPSampler(), directions=["minimize"] * 2)
    with pytest.raises(ik.InputError, match="one objective"):
        study.optimize(lambda trial: [trial.suggest_float("x", 0, 1)] * 2, 1)
