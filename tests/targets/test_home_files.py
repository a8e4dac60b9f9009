"""The files that travel with a job."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.e2e.evaluations import DEPLOY, evaluate, refusal
from tests.e2e.jobs import CONFIGS, ENDLESS, Job, set_flags, wait_until

SCENE = {
    "job.toml": """env = { id = "managed", num_envs = 2 }
        algorithm = { steps_per_env = 32, minibatch_size = 32 }
        [task]
        physics_dt = 0.01
        episode_seconds = 1
        scene = { model = "mjcf", file = "robot/robot.xml" }
        actions.push = { scale = 1 }
        terminations.time_out = { func = "time_out" }
        rewards.alive = { func = "alive", weight = 1 }
        observations.policy.speed = { signal = "joint_vel" }""",
    "robot/robot.xml": """<mujoco>
        <!-- <include file="unused.xml"/> -->
        <asset><mesh name="tip" file = 'tip.obj'/></asset>
        <include file="parts/body.xml"/>
        <actuator><motor joint="slide"/></actuator></mujoco>""",
    "robot/parts/body.xml": """<mujoco><compiler meshdir="../meshes"/><worldbody><body>
        <joint name="slide" type="slide" axis="1 0 0"/><geom type="mesh" mesh="tip"/>
        </body></worldbody></mujoco>""",
    "robot/unused.xml": "",
    "meshes/tip.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n",
}
LAUNCHED = {
    "job.toml": "env = { num_envs = 2, workers = 1 }\nalgorithm.steps_per_env = 32",
    "launch.py": """import sys, troupe, toys, package.part
assert open(sys.argv[1].removeprefix("--table=")).read() == package.part.TEXT
troupe.launch(env=lambda: toys.Drift(action="vector"))""",
    "toys.py": (DEPLOY / "toys.py").read_text(),
    "package/__init__.py": "",
    "package/part.py": "TEXT = 'numbers'",
    "package/.token": "",
    "table.txt": "numbers",
    "notes.txt": "",
}


def write(bench, files):
    for name, text in files.items():
        path = bench.folder / "project" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return bench.folder / "project"


def travelling(bench, *words):
    result = bench.call("dispatch_job", "--dry-run", "--json", *words)
    assert result.returncode == 0, result.stderr
    paths = map(Path, json.loads(result.stdout)["carried"])
    return {os.path.relpath(path, bench.folder / "project") for path in paths if path.is_file()}


def trains_without(project, bench, loopback, *words):
    """A rollout that starts while the originals are away shows that the node has its own."""
    settings = ENDLESS | {"train.total_iterations": 10**6, "eval.episodes": 2}
    first = ["--config-path", project / "job.toml", *loopback]
    process, output = bench.spawn(
        "dispatch_job", *first, "--n-rollout-replicas", 1, *set_flags(settings), *words
    )
    job = Job(bench, process, output)
    job.wait_for_steps()
    away = project.rename(bench.folder / "away")
    (old,) = job.pids("rollout")
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: set(job.pids("rollout")) - {old}, "another rollout")
    job.wait_for_advance()
    job.stop()
    away.rename(project)
    for name in ("config.toml", ".launcher/launcher.json"):
        assert not (job.path / name).exists() or "carried" not in (job.path / name).read_text()
    assert evaluate(job, *loopback) == evaluate(job)


def test_a_scene_travels_with_what_it_names(bench, loopback):
    project = write(bench, SCENE)
    words = [*loopback, "--config-path", project / "job.toml"]
    assert travelling(bench, *words) == SCENE.keys() - {"job.toml", "robot/unused.xml"}

    body = project / "robot/parts/body.xml"
    body.write_text(body.read_text().replace("../meshes", f"{project}/meshes"))
    assert "names it by its whole path" in refusal(bench.call("dispatch_job", *words))
    there = ["--profile-set", f"on_nodes={project}/meshes"]
    assert travelling(bench, *words, *there) == {"robot/robot.xml", "robot/parts/body.xml"}


def test_a_launcher_travels_with_what_it_may_import_or_is_given(bench, loopback):
    project = write(bench, LAUNCHED)
    (project / "package/loop").symlink_to(project / "package")
    launcher = [project / "launch.py", f"--table={project}/table.txt", "/", bench.folder]
    expected = LAUNCHED.keys() - {"job.toml", "package/.token", "notes.txt"}
    assert travelling(bench, *loopback, *launcher) == expected

    (project / "package/loop").unlink()
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / ".gitignore").write_text("job.toml")
    rooted = [*loopback, "--repo-root-path", project, *launcher]
    assert travelling(bench, *rooted) == expected | {"notes.txt"}

    os.truncate(project / "notes.txt", 2 << 30)
    assert "the limit is 1 GiB" in refusal(bench.call("dispatch_job", "--dry-run", *rooted))
    os.truncate(project / "table.txt", 101 << 30)
    assert "100 GiB" in refusal(bench.call("dispatch_job", "--dry-run", *loopback, *launcher))
    assert travelling(bench, "--profile-set", f"on_nodes={project}", *rooted) == set()


@pytest.mark.slow
def test_a_scene_is_stepped_on_a_node(bench, loopback):
    trains_without(write(bench, SCENE), bench, loopback)


@pytest.mark.slow
@pytest.mark.parametrize("copied", [False, True])
def test_a_launcher_runs_on_a_node(bench, loopback, copied):
    project = write(bench, LAUNCHED)
    more = ["--repo-root-path", project, "--copycode"] if copied else []
    launcher = [project / "launch.py", f"--table={project}/table.txt"]
    trains_without(project, bench, loopback, *more, *launcher)


@pytest.mark.slow
def test_copied_code_is_resumed_from_the_storage_alone(bench, loopback, s3):
    project = write(bench, LAUNCHED)
    words = ["--config-path", project / "job.toml", "--repo-root-path", project, "--copycode"]
    words += [*loopback, *s3.use(bench)]
    words += set_flags({"train.total_iterations": 2, "eval.episodes": 2})
    job = bench.dispatch(*words, "launch.py", "--table=table.txt")
    job.finish()
    assert not [key for key in s3.objects() if ".target/carried" in key]
    shutil.rmtree(project)
    shutil.rmtree(job.path)
    again = bench.resume(f"{s3.url}/{job.path.name}", {"train.total_iterations": 4})
    assert again.summary()["iteration"] == 4
    assert (again.path / "code/launch.py").exists()


@pytest.mark.slow
def test_an_environment_is_imported_on_a_node(bench, loopback):
    project = write(bench, LAUNCHED)
    keys = {"env.id": f"{project}/toys.py:Drift", "env.kwargs.action": "vector"}
    trains_without(project, bench, loopback, *set_flags(keys))


def test_a_plugin_is_loaded_on_a_node(bench, loopback, build_dir):
    example = CONFIGS.parent / "tools/plugin_example"
    project = write(bench, {"job.toml": (example / "puck.toml").read_text()})
    shutil.copy(build_dir / "testbin/libplugin_example.so", project / "puck.so")
    trains_without(project, bench, loopback, "--set", f"env.plugins={project}/puck.so")


@pytest.mark.slow
def test_a_model_its_data_and_its_reward_are_read_on_a_node(bench, loopback):
    config = (CONFIGS / "grpo/tiny.toml").read_text().replace("exact_match", "judge.py:length")
    judge = "def length(completion, answer):\n    return len(completion)\n"
    project = write(bench, {"job.toml": config, "judge.py": judge})
    shutil.copytree(CONFIGS / "grpo/tiny", project / "tiny")
    trains_without(project, bench, loopback, "--set", "train.total_iterations=1000000")
