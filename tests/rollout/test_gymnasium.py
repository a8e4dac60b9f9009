"""The built-in environments against real Gymnasium, step for step from the same state."""

import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.typing import NDArray

Array = NDArray[np.float64]
Controller = Callable[[Array], float]  # From an observation to an action.

# Of each state variable, out to the walls and speed limits.
STATE_RANGES = {
    "Acrobot-v1": [(-np.pi, np.pi), (-np.pi, np.pi), (-12.5, 12.5), (-28, 28)],
    "CartPole-v1": [(-2.45, 2.45), (-3, 3), (-0.22, 0.22), (-3, 3)],
    "MountainCar-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "MountainCarContinuous-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "Pendulum-v1": [(-30, 30), (-8, 8)],
}
every_environment = pytest.mark.parametrize("env_id", STATE_RANGES)


@dataclass
class Episode:
    terminated: bool
    truncated: bool
    observations: Array
    # Troupe's, after it has reset itself.
    next_state: Array
    next_observation: Array


class Pair:
    """One environment in Troupe and in Gymnasium."""

    def __init__(self, env_id: str, driver: subprocess.Popen[str]) -> None:
        self.gym: Any = gymnasium.make(env_id)
        self.discrete = isinstance(self.gym.action_space, gymnasium.spaces.Discrete)
        self._driver = driver

    def ask(self, verb: str, *numbers: float) -> Array:
        assert self._driver.stdin and self._driver.stdout
        print(verb, *map(float, numbers), file=self._driver.stdin, flush=True)
        return np.array(self._driver.stdout.readline().split(), dtype=np.float64)

    def play(self, state: Sequence[float], controller: Controller, steps: int = 1000) -> Episode:
        return self.follow(np.array(state), self.ask("set", *state), controller, steps)

    def follow(self, state: Array, first: Array, controller: Controller, steps: int) -> Episode:
        """Steps both from the state that Troupe is in, and compares everything."""
        self.gym.reset(seed=0)
        seen, total, width = [first], 0.0, len(first)
        for length in range(1, steps + 1):
            # At every step, since these systems are unstable and would amplify rounding.
            self.gym.unwrapped.state = state.astype(np.float64)
            action = controller(seen[-1])
            expected, reward, terminated, truncated, _ = self.gym.step(
                int(action) if self.discrete else np.array([action], dtype=np.float32)
            )
            total += float(reward)
            outcome, observation, final, state = np.split(
                self.ask("step", action), [5, 5 + width, 5 + 2 * width]
            )
            ended = terminated or truncated
            seen.append(final if ended else observation)
            assert_allclose(seen[-1], expected, rtol=1e-6, atol=1e-6)
            assert outcome[0] == pytest.approx(reward, 1e-6, 1e-6)
            assert list(outcome[1:3]) == [terminated, truncated]
            if ended:
                assert outcome[3:] == pytest.approx([total, length], 1e-6, 1e-6)
                break
            assert_allclose(state, self.gym.unwrapped.state, rtol=1e-6, atol=1e-7)
        return Episode(terminated, truncated, np.array(seen), state, observation)


@pytest.fixture
def pair(env_id: str, build_dir: Path) -> Iterator[Pair]:
    with subprocess.Popen(
        [build_dir / "testbin" / "env_driver", env_id],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as driver:
        yield Pair(env_id, driver)
    assert driver.returncode == 0


def random_controller(pair: Pair, seed: int) -> Controller:
    """Continuous actions reach twice their bounds."""
    rng = np.random.default_rng(seed)
    space = pair.gym.action_space
    if pair.discrete:
        return lambda _: float(rng.integers(space.n))
    return lambda _: float(space.high[0] * rng.uniform(-2, 2))


@every_environment
def test_spaces(pair: Pair) -> None:
    space = pair.gym.action_space
    actions = [space.n] if pair.discrete else [0, *space.low, *space.high]
    assert list(pair.ask("spaces")) == [*pair.gym.observation_space.shape, *actions]


@every_environment
def test_resets_are_distributed_alike(pair: Pair) -> None:
    pair.gym.reset(seed=0)
    theirs = []
    for _ in range(2000):
        pair.gym.reset()
        theirs.append(np.array(pair.gym.unwrapped.state))
    ours = np.array([pair.ask("reset", index) for index in range(2000)])
    width = np.ptp(theirs, axis=0)
    for quantile, tolerance in [(0, 0.005), (0.25, 0.05), (0.5, 0.05), (0.75, 0.05), (1, 0.005)]:
        gap = np.quantile(ours, quantile, axis=0) - np.quantile(theirs, quantile, axis=0)
        assert np.all(np.abs(gap) <= tolerance * width)
    varying = ours[:, width > 0].T
    assert_allclose(np.corrcoef(varying), np.eye(len(varying)).squeeze(), atol=0.1)


@every_environment
def test_one_step_from_anywhere(pair: Pair, env_id: str) -> None:
    rng = np.random.default_rng(1)
    controller = random_controller(pair, 2)
    for _ in range(500):
        pair.play([rng.uniform(*bounds) for bounds in STATE_RANGES[env_id]], controller, steps=1)


@every_environment
def test_random_episodes_through_automatic_resets(pair: Pair) -> None:
    controller = random_controller(pair, 3)
    state = pair.ask("reset", 0)
    first = pair.ask("set", *state)
    for _ in range(3):
        episode = pair.follow(state, first, controller, steps=1000)
        assert episode.terminated or episode.truncated
        assert not np.array_equal(episode.next_state, state)
        state, first = episode.next_state, episode.next_observation


@pytest.mark.parametrize("env_id", ["CartPole-v1"])
@pytest.mark.parametrize("side", [-1, 1])
def test_cartpole_falls_leaves_the_track_or_lasts(pair: Pair, side: int) -> None:
    fall = pair.play([0, 0, 0, 0], lambda _: side > 0)
    assert fall.terminated and -side * fall.observations[-1, 2] > 0.2

    drift = pair.play([2 * side, 2 * side, 0, 0], lambda o: o[2] + 0.3 * o[3] > 0)
    assert drift.terminated and side * drift.observations[-1, 0] > 2.4

    balance = pair.play([0, 0, 0.03 * side, 0], lambda o: o @ [0.05, 0.1, 1, 0.3] > 0)
    assert balance.truncated and not balance.terminated


@pytest.mark.parametrize("env_id", ["Pendulum-v1"])
@pytest.mark.parametrize("side", [-1, 1])
def test_pendulum_spins_at_its_speed_limit(pair: Pair, side: int) -> None:
    episode = pair.play([3, side], lambda o: np.copysign(5, o[2]))
    assert episode.truncated and not episode.terminated
    assert np.abs(episode.observations[:, 2]).max() == 8


@pytest.mark.parametrize("env_id", ["Acrobot-v1"])
def test_acrobot_swings_up_and_meets_its_speed_limits(pair: Pair) -> None:
    assert pair.play([0.05, 0, 0, 0], lambda o: 2 * (o[5] > 0)).terminated
    assert pair.play([0.05, -0.1, 0, 0], lambda _: 1).truncated
    spins = [
        pair.play([0, elbow, 12.5 * side, 28 * side], lambda _: 1, steps=1).observations[-1, 4:]
        for side in (-1, 1)
        for elbow in np.linspace(-3, 3, 13)
    ]
    assert np.max(spins, axis=0) == pytest.approx([4 * np.pi, 9 * np.pi])
    assert np.min(spins, axis=0) == pytest.approx([-4 * np.pi, -9 * np.pi])


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "MountainCarContinuous-v0"])
def test_mountain_car_meets_its_walls_speed_limits_and_goal(pair: Pair) -> None:
    left, right = (0, 2) if pair.discrete else (-1.5, 1.5)
    rocking = pair.play([-0.5, 0], lambda o: right if o[1] >= 0 else left)
    assert rocking.terminated and not rocking.truncated

    # Rolling down from beyond the goal does not count as reaching it.
    crash = pair.play([0.58, -0.03], lambda o: right if o[1] >= 0 else left)
    assert crash.terminated
    assert crash.observations.min(axis=0) == pytest.approx([-1.2, -0.07])

    assert pair.play([-0.9, 0.069], lambda _: right).observations[1, 1] == pytest.approx(0.07)
    assert pair.play([0.58, 0.05], lambda _: right).observations[1, 0] == pytest.approx(0.6)
