"""Troupe outside its checkout: installed trees, the archive and the conda package."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.e2e.jobs import CONFIGS, ENDLESS, Bench

ROOT = Path(__file__).resolve().parents[2]
RECIPE = ROOT / "packaging/conda"
VERSION = re.search(r"project\(troupe VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
GLIBC = re.compile(r"ld-linux|lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so")
BRIEF_LIBTORCH = {"model.backend": "libtorch", "train.total_iterations": 5, "eval.episodes": 2}


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def bench_of(prefix, tmp_path):
    folder = tmp_path / "elsewhere"
    folder.mkdir(exist_ok=True)
    with contextlib.closing(Bench(prefix / "bin", folder)) as bench:
        yield bench


def check_main_job(prefix, tmp_path):
    with bench_of(prefix, tmp_path) as bench:
        assert bench.train().summary()["eval"]["mean_return"] >= 495


def check_libtorch_job(prefix, tmp_path):
    with bench_of(prefix, tmp_path) as bench:
        assert len(bench.train(BRIEF_LIBTORCH, rollouts=1).metrics()) == 5


def check_mujoco_job(prefix, tmp_path):
    settings = ENDLESS | {"python.executable": sys.executable}
    with bench_of(prefix, tmp_path) as bench:
        job = bench.start(settings, config="ppo/walker2d", rollouts=1)
        job.wait_for_steps()
        assert f" {prefix}/lib/" in next(
            line
            for line in Path(f"/proc/{job.pids('rollout')[0]}/maps").read_text().splitlines()
            if "libmujoco" in line
        )
        job.stop()


def check_plugin_example(prefix, tmp_path):
    """Builds it as the manual says, from the installed files alone."""
    source = shutil.copytree(prefix / "share/troupe/tools/plugin_example", tmp_path / "plugin")
    call("cmake", "-S", source, "-B", source / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", source / "build")
    assert str(ROOT / "rollout") not in (source / "build/build.ninja").read_text()
    with bench_of(prefix, tmp_path) as bench:
        # A random policy earns about 5, and none can pass 50.
        job = bench.train({}, "--config-path", source / "puck.toml")
        assert job.summary()["eval"]["mean_return"] >= 35


def check_loads_only_its_own_libraries(prefix, file):
    listing = call("ldd", prefix / file)
    assert "not found" not in listing
    libraries = [Path(path) for path in re.findall(r"=> (.+) \(0x", listing)]
    assert any("libstdc++" in path.name for path in libraries)
    for path in libraries:
        assert path.is_relative_to(prefix) != bool(GLIBC.match(path.name)), path


def check_configs(prefix):
    def contents(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.toml")}

    assert contents(prefix / "share/troupe/configs") == contents(CONFIGS)


@pytest.fixture(scope="module")
def tree(build_dir, tmp_path_factory):
    """A tree that was installed in one place and moved to another."""
    folder = tmp_path_factory.mktemp("tree")
    call("cmake", "--install", build_dir, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved here")
    shutil.rmtree(folder)


def test_a_tree_finds_its_configs_by_their_names_in_the_checkout(tree, tmp_path):
    with bench_of(tree, tmp_path) as bench:
        job = bench.train(
            {"train.total_iterations": 1}, "--config-path", "configs/ppo/acrobot.toml"
        )
        assert 'id = "Acrobot-v1"' in (job.path / "config.toml").read_text()


def test_a_tree_has_its_sweeps_and_its_completion(tree, tmp_path):
    with bench_of(tree, tmp_path) as bench:
        result = bench.call("troupe", "sweep", "configs/sweeps/pendulum.yaml", "--dry-run")
        script = bench.call("troupe", "completion", "bash").stdout
    assert "A bayes search of 12 trials" in result.stdout, result.stderr
    assert (tree / "share/bash-completion/completions/dispatch_job").read_text() == script


def test_a_tree_finds_its_launchers_by_their_names_in_the_checkout(tree, tmp_path):
    launcher = "tools/dataset/gsm8k_grpo.py"
    flags = ["--config-path", "configs/grpo/gsm8k.toml", "--dry-run", launcher]
    with bench_of(tree, tmp_path) as bench:
        result = bench.call("dispatch_job", *flags)
    assert f"{tree}/share/troupe/{launcher}" in result.stdout, result.stderr


def test_a_moved_tree_runs_the_main_job_on_its_own_libraries(tree, tmp_path):
    check_loads_only_its_own_libraries(tree, "bin/dispatch_job")
    check_loads_only_its_own_libraries(tree, "bin/troupe")
    check_main_job(tree, tmp_path)


def test_a_tree_has_its_own_mujoco_and_asks_python_for_the_models(tree, tmp_path):
    (library,) = tree.glob("lib/troupe/libmujoco*")
    check_loads_only_its_own_libraries(tree, library)
    check_mujoco_job(tree, tmp_path)


def test_a_plugin_builds_against_a_tree_and_learns(tree, tmp_path):
    check_plugin_example(tree, tmp_path)


def test_a_tree_runs_with_the_checkout_and_its_environment_hidden(tree, build_dir, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a mount namespace")
    if tree.is_relative_to(ROOT):
        pytest.skip("the scratch folder is inside the checkout")
    hide = 'for _ in 1 2 3; do mount -t tmpfs none "$1" || exit; shift; done; exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", hide, "sh", sys.prefix, build_dir, ROOT]
    with bench_of(tree, tmp_path) as bench:
        job = bench.dispatch(prefix=prefix)
        assert job.finish()["eval"]["mean_return"] >= 495


def test_a_tree_has_the_configs_and_licences_and_keeps_out_of_a_shared_lib(tree):
    check_configs(tree)
    assert sorted(os.listdir(tree / "bin")) == ["dispatch_job", "troupe"]
    assert os.listdir(tree / "lib") == ["troupe"]
    assert (tree / "share/doc/troupe/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    texts = tree.glob("share/doc/troupe/licenses/*/*")
    licensed = {text.parent.name.rpartition("-")[0] for text in texts}
    records = Path(sys.prefix).glob("conda-meta/libgrpc-*.json")
    cached = re.search(r'"extracted_package_dir": *"(.*?)"', next(records).read_text())
    if not (cached and Path(cached[1]).exists()):
        pytest.skip("conda's package cache, which holds the licences, has been cleaned")
    assert licensed >= {"libgrpc", "libabseil", "libstdcxx", "openssl", "cli11", "libmujoco"}
    assert "bokeh" in licensed


def test_a_tree_without_libtorch_refuses_a_job_that_needs_it(tree, tmp_path):
    with bench_of(tree, tmp_path) as bench:
        result = bench.call("dispatch_job", "--set", "model.backend=libtorch")
        assert result.returncode == 2
        assert "the LibTorch back end is missing" in result.stderr
        assert not (bench.folder / "outputs").exists()


def test_the_libtorch_component_completes_a_staged_tree(build_dir, tmp_path):
    staging = {**os.environ, "DESTDIR": str(tmp_path / "staged")}
    for component in ["troupe", "libtorch"]:
        call("cmake", "--install", build_dir, "--prefix=/x", "--component", component, env=staging)
    prefix = tmp_path / "staged/x"
    try:
        check_loads_only_its_own_libraries(prefix, "lib/libtroupe_libtorch.so")
        check_libtorch_job(prefix, tmp_path)
    finally:
        shutil.rmtree(prefix)


def test_the_archive_runs_the_main_job(build_dir, tmp_path):
    call("cpack", "--config", build_dir / "CPackConfig.cmake", "-B", tmp_path)
    (archive,) = tmp_path.glob(f"troupe-{VERSION}-linux-*.tar.gz")
    with tarfile.open(archive) as file:
        file.extractall(tmp_path / "unpacked", filter="data")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    assert archive.name == f"{prefix.name}.tar.gz"
    check_loads_only_its_own_libraries(prefix, "bin/troupe")
    check_configs(prefix)
    check_main_job(prefix, tmp_path)


def test_the_recipe_has_the_versions_of_the_checkout():
    environment = (ROOT / "environment.yml").read_text()
    recipe = (RECIPE / "recipe.yaml").read_text()
    assert f"  version: {VERSION}\n" in recipe

    def pins(text):
        return {name: rest for name, *rest in re.findall(r"- (\S+?)=([\d.]+)=?(\S*)", text)}

    libraries = pins(environment.partition("# Libraries")[2].partition("# Tests")[0])
    tools = {name: pins(environment)[name] for name in ["cmake", "ninja"]}
    tools["bokeh"] = pins((ROOT / "controller/dashboard/environment.yml").read_text())["bokeh"]
    in_recipe = re.findall(r"- (\S+) ([\d.]+)\.\* ?(\S*)", recipe)
    assert {name: rest for name, *rest in in_recipe} == libraries | tools
    compilers = re.findall(r'compiler_version: \["(.*)"\]', (RECIPE / "variants.yaml").read_text())
    assert compilers == [pins(environment)["gxx"][0]] * 2


def make_environment(file, **variables):
    prepare = ROOT / "tools/setup/prepare"
    return Path(call(prepare, "environment", file, env=os.environ | variables).strip())


def check_conda_package(tmp_path, **variables):
    tools = make_environment(ROOT / "packaging/environment.yml") / "bin"
    # The test environment's compilers and libraries must play no part.
    folders = [name for name in os.get_exec_path() if not Path(name).is_relative_to(sys.prefix)]
    environment = {name: value for name, value in os.environ.items() if "TROUPE_GIT" not in name}
    environment |= {"PATH": os.pathsep.join([str(tools), *folders]), **variables}
    channel = tmp_path / "channel"
    build = ["build", "--recipe", RECIPE, "--channel", "conda-forge", "--output-dir", channel]
    call("rattler-build", *build, env=environment)
    (package,) = channel.glob(f"linux-*/troupe-{VERSION}-*.conda")
    assert package.stat().st_size < 10 * 2**20

    file = tmp_path / "environment.yml"
    channels = f'["{channel.as_uri()}", conda-forge, nodefaults]'
    file.write_text(f"channels: {channels}\ndependencies: [troupe, libtorch=*=cpu*]\n")
    prefix = make_environment(file, TROUPE_CACHE_DIR=str(tmp_path / "cache"))
    assert not (prefix / "lib/troupe").exists()
    check_loads_only_its_own_libraries(prefix, "bin/troupe")
    check_loads_only_its_own_libraries(prefix, "lib/libtroupe_libtorch.so")
    check_main_job(prefix, tmp_path)
    check_libtorch_job(prefix, tmp_path)
    check_mujoco_job(prefix, tmp_path)
    check_plugin_example(prefix, tmp_path)
    return prefix


@pytest.mark.slow
def test_the_conda_package_builds_from_the_checkout(tmp_path):
    check_configs(check_conda_package(tmp_path))


@pytest.mark.slow
def test_the_conda_package_builds_from_a_git_url(tmp_path):
    source = tmp_path / "source"
    call("git", "clone", "--quiet", ROOT, source)
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    # Only this revision has the file: neither the checkout nor the repository's head does.
    (source / "configs/marker.toml").write_text("seed = 1\n")
    call(*git, "add", "configs/marker.toml")
    call(*git, "commit", "--no-gpg-sign", "--message", "Add a marker")
    revision = call(*git, "rev-parse", "HEAD").strip()
    call(*git, "revert", "--no-gpg-sign", "--no-edit", "HEAD")
    prefix = check_conda_package(tmp_path, TROUPE_GIT_URL=source.as_uri(), TROUPE_GIT_REV=revision)
    assert (prefix / "share/troupe/configs/marker.toml").exists()
