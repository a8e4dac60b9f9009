"""Every shipped config learns. The slow form takes the median of five seeds."""

import statistics

import pytest

FLOORS = {"ppo/cartpole": 495, "ppo/pendulum": -190, "ppo/acrobot": -85}
OTHER_FLOORS = {"ppo/mountain-car": -125, "ppo/mountain-car-continuous": 90}
SHAPES = {
    "one-learner": (1, 2, {}),
    "two-learners": (2, 3, {}),
    "free-running": (1, 2, {"train.max_lag": 2, "train.reproducible": "false"}),
}


def median_return(bench, config, shape, seeds, **settings):
    learners, rollouts, lag = SHAPES[shape]
    returns = []
    for seed in seeds:
        chosen = lag | settings | {"seed": seed, "eval.episodes": 1000}
        summary = bench.start(chosen, config=config, learners=learners, rollouts=rollouts).finish()
        assert summary["max_lag_seen"] <= lag.get("train.max_lag", 0)
        returns.append(summary["eval"]["mean_return"])
    print(f"{config}, {shape}: median {statistics.median(returns):.1f} of {returns}")
    return statistics.median(returns)


@pytest.mark.parametrize(
    ("config", "shape", "seeds"),
    [
        ("ppo/cartpole", "two-learners", 1),
        ("ppo/cartpole", "free-running", 3),
        ("ppo/pendulum", "free-running", 3),
        ("ppo/acrobot", "one-learner", 1),
        ("ppo/mountain-car-continuous", "one-learner", 1),
    ],
)
def test_learns(bench, config, shape, seeds):
    assert median_return(bench, config, shape, range(seeds)) >= (FLOORS | OTHER_FLOORS)[config]


def test_learns_on_libtorch(bench):
    settings = {"model.backend": "libtorch", "policy.threads": 1}
    assert median_return(bench, "ppo/cartpole", "one-learner", [0], **settings) >= 495


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "shape"),
    [(config, shape) for config in FLOORS for shape in SHAPES]
    + [(config, "one-learner") for config in OTHER_FLOORS],
)
def test_median_of_five_seeds(bench, config, shape):
    assert median_return(bench, config, shape, range(5)) >= (FLOORS | OTHER_FLOORS)[config]
