"""The MuJoCo environments against real Gymnasium, and an MJCF scene against MuJoCo's own bindings.

Both sides run the same library, so whole episodes agree with no state copied after the first.
"""

import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpy.typing import NDArray

Array = NDArray[np.float64]
Ask = Callable[..., Array]

IDS = [f"{name}-v{v}" for name in ["Ant", "HalfCheetah", "Hopper", "Walker2d"] for v in (4, 5)]
# A saved episode has its return, its length, its distance and the time, and then qpos and qvel.
QPOS = 4

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


@contextlib.contextmanager
def driver(build_dir: Path, name: str | Path) -> Iterator[Ask]:
    command = [build_dir / "testbin/env_driver", name]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def ask(verb: str, *numbers: float) -> Array:
            assert process.stdin and process.stdout
            print(verb, *map(float, numbers), file=process.stdin, flush=True)
            return np.array(process.stdout.readline().split(), dtype=np.float64)

        yield ask
    assert process.returncode == 0


def play(gym: Any, ask: Ask, state: Array, force: float, seed: int) -> tuple[Array, bool]:
    """Compares one episode. Returns the state of Troupe's next, and whether this one timed out."""
    model, rng = gym.unwrapped.model, np.random.default_rng(seed)
    gym.reset(seed=0)
    gym.unwrapped.data.qacc_warmstart[:] = 0
    gym.unwrapped.set_state(*np.split(state[QPOS:][: model.nq + model.nv], [model.nq]))
    first = ask("observe")
    assert_allclose(first, gym.unwrapped._get_obs(), rtol=1e-6, atol=1e-7)
    total, width = 0.0, len(first)
    for length in range(1, 1001):
        action = rng.uniform(-force, force, model.nu).astype(np.float32)
        expected, reward, terminated, truncated, _ = gym.step(action)
        total += reward
        answer = ask("step", *action)
        outcome, observation, final, state = np.split(answer, [5, 5 + width, 5 + 2 * width])
        ended = terminated or truncated
        assert np.array_equal(final if ended else observation, expected.astype(np.float32))
        assert outcome[0] == pytest.approx(reward, 1e-6, 1e-6)
        assert list(outcome[1:3]) == [terminated, truncated]
        if ended:
            assert outcome[3:] == pytest.approx([total, length], 1e-5, 1e-4)
            return state, truncated
    raise AssertionError("the episode did not end")


@pytest.mark.parametrize("env_id", IDS)
def test_spaces_and_whole_episodes(env_id: str, build_dir: Path) -> None:
    gym: Any = gymnasium.make(env_id)
    actions = gym.action_space
    with driver(build_dir, env_id) as ask:
        assert list(ask("spaces")) == [*gym.observation_space.shape, 0, *actions.low, *actions.high]
        state, endings = ask("reset", 0), set()
        # The cheetah never falls. The ant falls only when it is wild.
        forces = {"Half": [1], "Ant-": [0.1, 1, 1]}.get(env_id[:4], [0.1, 0.3, 1, 1, 1])
        for seed, force in enumerate(forces):
            state, timed_out = play(gym, ask, state, force, seed)
            endings.add(timed_out)
    assert endings == {"Half": {True}, "Ant-": {True, False}}.get(env_id[:4], {False})


@pytest.mark.parametrize("env_id", IDS[1::2])
def test_resets_are_distributed_alike(env_id: str, build_dir: Path) -> None:
    gym: Any = gymnasium.make(env_id).unwrapped
    gym.reset(seed=0)
    theirs = np.array([(gym.reset(), gym.state_vector())[1] for _ in range(400)])
    with driver(build_dir, env_id) as ask:
        ours = np.array([ask("reset", i)[QPOS:][: theirs.shape[1]] for i in range(400)])
    spread = theirs.std(axis=0)
    assert np.all(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.3 * spread)
    assert_allclose(ours.std(axis=0), spread, rtol=0.2)
    # Positions and speeds, each pooled, tell a uniform draw from a normal one.
    for part in np.split(np.arange(len(spread)), [gym.model.nq]):
        fourth = [np.mean(((x - x.mean(0)) / x.std(0))[:, part] ** 4) for x in (ours, theirs)]
        assert fourth[0] == pytest.approx(fourth[1], abs=0.4)


ROBOT = """<mujoco>
  <asset><mesh name="foot" file="foot.obj" scale="0.1 0.1 0.1"/></asset>
  <worldbody>
    <geom type="plane" size="9 9 1"/>
    <body name="trunk" pos="0 0 1">
      <freejoint/><geom type="box" size="0.2 0.1 0.05" mass="3"/><site name="imu"/>
      <body name="leg" pos="0.2 0 0">
        <joint name="hip" axis="0 1 0" damping="0.1" range="-60 60"/>
        <geom type="capsule" size="0.03" fromto="0 0 0 0 0 -0.2"/>
        <geom type="mesh" mesh="foot" pos="0 0 -0.3"/>
      </body>
      <body name="tail" pos="-0.3 0 0">
        <joint name="wag" type="ball" damping="0.01"/><geom size="0.04" pos="-0.1 0 0"/>
      </body>
      <body name="mast" pos="0 0 0.2">
        <joint name="lift" type="slide" stiffness="50" damping="1"/><geom size="0.04"/>
      </body>
    </body>
  </worldbody>
  <actuator><position name="servo" joint="hip" kp="5" timeconst="0.05"/></actuator>
  <sensor><accelerometer name="shake" site="imu"/></sensor>
  <keyframe><key name="low" qpos="0 0 0.4 1 0 0 0 0.3 1 0 0 0 0" ctrl="0.25"/></keyframe>
</mujoco>"""
FOOT = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
TASK = """env.id = "managed"
[task]
physics_dt = 0.004
decimation = 3
episode_seconds = 1.2
scene = { model = "mjcf", file = "FILE", keyframe = "low" }
actions.hip = { func = "actuator", scale = 0.5 }
actions.mast = { joints = "lift", scale = 2 }
terminations.time_out = { func = "time_out" }
rewards.alive = { func = "alive", weight = 1 }
[task.observations.policy]
"""


def test_a_scene_follows_mujoco_through_contacts_and_a_reset(
    build_dir: Path, tmp_path: Path
) -> None:
    (tmp_path / "robot.xml").write_text(ROBOT)
    (tmp_path / "foot.obj").write_text(FOOT)
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "robot.xml"))
    model.opt.timestep = 0.004
    data = mujoco.MjData(model)

    def in_body(vector: Any) -> Array:
        turn = np.zeros(9)
        mujoco.mju_quat2Mat(turn, data.qpos[3:7])
        return np.asarray(turn.reshape(3, 3).T @ vector)

    signals: dict[str, Callable[[], Any]] = {
        "root_pos": lambda: data.qpos[:3],
        "root_quat": lambda: data.qpos[[4, 5, 6, 3]],
        "root_lin_vel": lambda: data.qvel[:3],
        "base_ang_vel": lambda: data.qvel[3:6],
        "base_lin_vel": lambda: in_body(data.qvel[:3]),
        "projected_gravity": lambda: in_body([0, 0, -1]),
        "joint_pos": lambda: data.qpos[[7, 12]],
        "joint_vel": lambda: data.qvel[[6, 10]],
        "wag.quat": lambda: data.qpos[[9, 10, 11, 8]],
        "wag.ang_vel": lambda: data.qvel[7:10],
        "actuator_force": lambda: data.actuator_force,
        "sensor.shake": lambda: data.sensordata,
        "contact_force": lambda: np.linalg.norm(data.cfrc_ext[1:, 3:], axis=1),
    }
    terms = "".join(f'term{i}.signal = "{name}"\n' for i, name in enumerate(signals))
    (tmp_path / "task.toml").write_text(TASK.replace("FILE", str(tmp_path / "robot.xml")) + terms)

    def expect(observation: Array) -> None:
        mujoco.mj_rnePostConstraint(model, data)
        expected = np.concatenate([read() for read in signals.values()])
        assert_allclose(observation, expected, rtol=1e-5, atol=1e-5)

    rng = np.random.default_rng(0)
    with driver(build_dir, tmp_path / "task.toml") as ask:
        for _ in range(2):
            mujoco.mj_resetDataKeyframe(model, data, 0)
            mujoco.mj_forward(model, data)
            width = len(first := ask("observe"))
            expect(first)
            touched = False
            for step in range(1, 101):
                action = rng.integers(-8, 9, 2) / 8  # Exact as floats.
                data.ctrl[0], data.qfrc_applied[10] = 0.25 + 0.5 * action[0], 2 * action[1]
                mujoco.mj_step(model, data, 3)
                expect(ask("step", *action)[5 + (width if step == 100 else 0) :][:width])
                touched |= data.ncon > 0
            assert touched
