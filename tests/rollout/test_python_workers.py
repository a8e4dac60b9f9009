"""Real workers, stepped as a rollout steps them, beside real Gymnasium."""

import sys

import gymnasium
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from tests.rollout.bridge import SAMPLES, BridgeError
from tests.rollout.sample_envs import Screen

ACTIONS = np.random.default_rng(0).random((40, 3)) < 0.2


def workers(link):
    return {child.pid for child in psutil.Process(link.process.pid).children()}


def test_every_step_is_gymnasiums_own(bridge, tmp_path):
    seeds = tmp_path / "seeds"
    link = bridge(
        "gymnasium:Pendulum-v1",
        env__kwargs__g=3.5,
        env__max_episode_steps=7,
        env__wrappers=f'[{{id = "{SAMPLES}:Seeded", path = "{seeds}"}},'
        '{id = "FrameStackObservation", stack_size = 2}]',
    )
    assert link.spaces["observation_terms"] == [{"name": "observation", "shape": [3], "history": 2}]
    assert link.spaces["control_period_seconds"] == 0.05
    seeds.unlink()
    ours = link.start(3)
    envs = [gymnasium.make("Pendulum-v1", g=3.5, max_episode_steps=7) for _ in range(3)]
    envs = [gymnasium.wrappers.FrameStackObservation(env, 2) for env in envs]
    for env, seed, row in zip(envs, seeds.read_text().split(), ours.observations, strict=True):
        assert_array_equal(env.reset(seed=int(seed))[0].ravel(), row)
    returns = np.zeros(3)
    for actions in np.float32(np.random.default_rng(0).uniform(-2, 2, (30, 3, 1))):
        ours = link.step(actions)
        for row, env in enumerate(envs):
            seen, reward, _, truncated, _ = env.step(actions[row])
            returns[row] += reward
            assert (ours.rewards[row], ours.truncated[row]) == (np.float32(reward), truncated)
            if truncated:
                assert_array_equal(ours.final[row], seen.ravel())
                assert (ours.returns[row], ours.lengths[row]) == (pytest.approx(returns[row]), 7)
                seen, returns[row] = env.reset()[0], 0
            assert_array_equal(ours.observations[row], seen.ravel())


def transitions(link):
    """Each environment's, where its nth real step takes the nth of ACTIONS; and the idle steps."""
    before, real, idle = link.start(3), [[], [], []], []
    while min(map(len, real)) < 15:
        after = link.step([float(ACTIONS[len(own), row]) for row, own in enumerate(real)])
        for row, own in enumerate(real):
            flags = (after.terminated[row], after.truncated[row])
            reached = after.final[row] if any(flags) else after.observations[row]
            step = (*before.observations[row], *reached, after.rewards[row], *flags)
            (idle if any(flags) and after.lengths[row] == 0 else own).append(step)
        before = after
    return [own[:15] for own in real], idle


def counted():
    for actions in ACTIONS.T:
        own, episode, step = [], 0, 0
        for action in actions[:15]:
            flags = (action, step == 3 and not action)
            own.append((episode, step, episode, step + 1, 10 * episode + step + 1, *flags))
            episode, step = (episode + 1, 0) if any(flags) else (episode, step + 1)
        yield own


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        (None, None),
        ("SameStep", "sync"),
        ("Disabled", "sync"),
        ("NextStep", "sync"),
        ("NextStep", "async"),
        ("NextStep", "wrapped"),
    ],
)
def test_every_autoreset_mode_gives_the_same_transitions(bridge, mode, kind):
    if mode:
        link = bridge(f"{SAMPLES}:counters", env__kwargs=f'{{mode = "{mode}", kind = "{kind}"}}')
    else:
        link = bridge(f"{SAMPLES}:Counter", env__workers=2)
    real, idle = transitions(link)
    assert real == list(counted())
    assert bool(idle) == (kind == "wrapped")
    assert all(step[:2] == step[2:4] and step[4] == 0 for step in idle)
    notes = link.ask("notes")
    assert notes["env/depth"] == 3 and "env/words" not in notes
    assert 0 < notes["episode/success"] < 1


@pytest.mark.parametrize(
    "mode", [None, "SameStep", pytest.param("NextStep", marks=pytest.mark.slow)]
)
def test_images_arrive_as_gymnasium_flattens_them(bridge, mode):
    if mode:
        link = bridge(f"{SAMPLES}:screens", env__kwargs=f'{{mode = "{mode}", groups = true}}')
    else:
        link = bridge(f"{SAMPLES}:Screen", env__kwargs__groups="true", env__workers=2)
    screen = Screen(groups=True)

    def rows(group, counts):
        space = screen.observation_space[group]
        return [gymnasium.spaces.flatten(space, screen.show(np.array(c))[group]) for c in counts]

    assert_array_equal(link.start(3).observations, rows("policy", [[0, 0]] * 3))
    link.step([0, 0, 1])
    ours = link.step([0, 1, 0])
    counts = [[0, 2], [1, 0], [1, 1]]
    assert_array_equal(ours.observations, rows("policy", counts))
    assert_array_equal(ours.critic, rows("critic", counts))
    assert_array_equal(ours.final[1:2], rows("critic", [[0, 2]]))


def test_seeds_follow_the_jobs_seed_the_index_and_the_step_alone(bridge):
    link = bridge("gymnasium:CartPole-v1", seed=1, env__workers=2)
    whole = link.start(5).observations
    assert len(np.unique(whole, axis=0)) == 5
    assert not np.isin(link.reset(step=128).observations, whole).any()
    assert_array_equal(link.start(1, first=3).observations, whole[3:4])
    assert not np.isin(link.start(1, evaluates=True).observations, whole).any()
    assert not np.isin(bridge("gymnasium:CartPole-v1", seed=2).start(1).observations, whole).any()


def test_evaluations_share_their_workers_and_step_no_finished_episode(bridge):
    link = bridge(f"{SAMPLES}:Counter")
    link.start(3, evaluates=True)
    first = workers(link)
    link.start(2, first=3, evaluates=True)
    assert workers(link) == first and len(first) == 1
    assert link.step([1, 0]).terminated.tolist() == [1, 0]
    assert link.step([0, 0]).observations.tolist() == [[0, 1], [0, 2]]


def test_a_picture_is_gymnasiums_own(bridge):
    link = bridge("FrozenLake-v1", env__kwargs='{desc = ["SF", "FG"], is_slippery = false}')
    link.start(1, evaluates=True, renders=True)
    frames = [link.ask("render")]
    assert link.step([2]).observations.tolist() == [[0, 1, 0, 0]]
    frames.append(link.ask("render"))
    assert frames[0]["shape"] == [128, 128, 3] and frames[0]["rate"] == 4
    before, after = (np.reshape(frame["rgb"], frame["shape"]) for frame in frames)
    # The elf has walked along the top row.
    assert (before != after)[:64].any() and (before == after)[64:].all()


def test_a_crash_may_be_mended_until_it_repeats(bridge):
    link = bridge(
        f"{SAMPLES}:Troubled",
        env__kwargs__trouble="crash",
        faults__max_restarts=1,
        python__executable=sys.executable,
    )
    link.start(2, first=4)
    for expected in ("DATA_LOSS: .*environments 4 to 5: .*SIGSEGV", "UNAVAILABLE: .*2 in a row"):
        with pytest.raises(BridgeError, match=expected):
            for _ in range(30):
                link.step([0, 0])
        assert not workers(link)
        link.reset()
