"""./run, in a scratch checkout with stand-ins for the package manager and the build tools."""

import hashlib
import http.server
import os
import re
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLKIT = "runtime/device/cuda/environment.yml"

# All that ./run may assume of a machine.
SYSTEM_TOOLS = (
    "bash cat chmod cp curl dirname env flock grep ls mkdir mktemp mv nproc readlink rm sed "
    "sha256sum sleep touch"
)

MANAGER = """
echo "${0##*/} $*" >>"$CALLS"
echo "solving${CONDA_OVERRIDE_CUDA:+ for CUDA $CONDA_OVERRIDE_CUDA}"
prefix=${*: -1}
mkdir -p "$prefix"
if [[ ${INTERRUPT-} ]]; then touch "$prefix/half-written"; kill -KILL 0; fi
[[ ! ${MANAGER_FAILS-} ]] || exit 1
sleep "${MANAGER_SECONDS-0}"
cp -r "$PACKAGES" "$prefix/bin"
"""

PACKAGES = {
    "cmake": """
        echo "cmake $*" >>"$CALLS"
        echo "working"
        if [[ $1 == --preset ]]; then
          touch "build/$2/build.ninja"
          rm -rf "build/$2/bin"
        else
          [[ ! ${BUILD_FAILS-} ]] || exit 1
          mkdir -p "build/$3/bin"
          cp "$PROGRAM" "build/$3/bin/dispatch_job"
        fi
    """,
    "ninja": '[[ ! -d $2/bin ]] || echo "ninja: no work to do."',
    "ctest": """
        echo "ctest $*" >>"$CALLS"
        echo "Total Tests: ${CTEST_COUNT-1}"
        exit "${CTEST_STATUS-0}"
    """,
    "python": 'echo "python $* in $TROUPE_BUILD_DIR" >>"$CALLS"; exit "${PYTEST_STATUS-0}"',
}


def script(body):
    return f"#!/usr/bin/env bash\n{body}\n".encode()


def install(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(script(body))
    path.chmod(0o755)


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "my checkout"
        self.cache = folder / "cache"
        self.bin = folder / "bin"
        shutil.copytree(ROOT / "tools/setup", self.checkout / "tools/setup")
        shutil.copy(ROOT / "run", self.checkout)
        for place in (".", "tests/language", "tools/python"):
            (self.checkout / place).mkdir(parents=True, exist_ok=True)
            (self.checkout / place / "environment.yml").write_text("dependencies: [cmake]\n")
        shutil.copy(self.checkout / "environment.yml", self.checkout / "tools/python/gymnasium.yml")
        (self.checkout / TOOLKIT).parent.mkdir(parents=True)
        shutil.copy(ROOT / TOOLKIT, self.checkout / TOOLKIT)
        self.pretend("Linux x86_64")
        for name in SYSTEM_TOOLS.split():
            (self.bin / name).symlink_to(shutil.which(name))
        for name, body in PACKAGES.items():
            install(folder / "packages" / name, body)
        self.set_program("echo trained")
        (folder / "calls").touch()
        self.env = {
            "PATH": str(self.bin),
            "HOME": str(folder / "home"),
            "TROUPE_CACHE_DIR": str(self.cache),
            # No test may reach the real release page.
            "TROUPE_MICROMAMBA_URL": (folder / "no-releases").as_uri(),
            "CALLS": str(folder / "calls"),
            "PACKAGES": str(folder / "packages"),
            "PROGRAM": str(folder / "program"),
        }

    def pretend(self, system):
        install(self.bin / "uname", f"echo {system}")

    def set_program(self, body):
        install(self.folder / "program", body)

    def start(self, *args, **env):
        return subprocess.Popen(
            [self.checkout / "run", *args],
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *args, **env):
        process = self.start(*args, **env)
        stdout, stderr = process.communicate(timeout=60)
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def calls(self, start):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(start)]

    def cached_files(self):
        return [path for path in self.cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


@pytest.fixture
def bare(tmp_path):
    """A machine with no package manager."""
    return Machine(tmp_path)


@pytest.fixture
def machine(bare):
    install(bare.bin / "micromamba", MANAGER)
    return bare


@pytest.fixture
def releases(bare):
    """The release page, on loopback: maps an asset's name to its bytes or to an HTTP status."""
    assets = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asset = assets.get(re.sub(r"^/[\d.]+-\d+/", "", self.path), 404)
            if isinstance(asset, int):
                self.send_error(asset)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(asset)))
            self.end_headers()
            self.wfile.write(asset)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        bare.env["TROUPE_MICROMAMBA_URL"] = f"http://127.0.0.1:{server.server_port}/"
        yield assets
        server.shutdown()
        thread.join()


def pin(machine, contents):
    path = machine.checkout / "tools/setup/manager.sh"
    path.write_text(re.sub("[0-9a-f]{64}", hashlib.sha256(contents).hexdigest(), path.read_text()))


@pytest.mark.parametrize("client", ["curl", "wget"])
def test_downloads_micromamba_once_and_says_so(bare, releases, client):
    if not shutil.which(client):
        pytest.skip(f"{client} is not installed")
    (bare.bin / "curl").unlink()
    (bare.bin / client).symlink_to(shutil.which(client))
    releases["micromamba-linux-64"] = script(MANAGER)
    pin(bare, script(MANAGER))

    result = bare.run("dispatch_job")
    assert (result.returncode, result.stdout) == (0, "trained\n"), result.stderr
    assert "downloading" in result.stderr
    assert "verified its SHA-256" in result.stderr

    releases.clear()
    (bare.checkout / "environment.yml").write_text("dependencies: [cmake, ninja]\n")
    assert bare.run("build").returncode == 0
    assert len(bare.calls("micromamba create")) == 2


def test_pinned_checksum_overrules_the_servers(bare, releases):
    releases["micromamba-linux-64"] = script(MANAGER)
    releases["micromamba-linux-64.sha256"] = hashlib.sha256(script(MANAGER)).hexdigest().encode()
    result = bare.run("build")
    assert result.returncode == 1
    assert "nothing was installed" in result.stderr
    assert not bare.cached_files()
    assert not bare.calls("")


@pytest.mark.parametrize(("summed", "status"), [(script(MANAGER), 0), (b"other", 1)])
def test_arm_uses_the_releases_checksum(bare, releases, summed, status):
    bare.pretend("Linux aarch64")
    releases["micromamba-linux-aarch64"] = script(MANAGER)
    releases["micromamba-linux-aarch64.sha256"] = hashlib.sha256(summed).hexdigest().encode()
    assert bare.run("build").returncode == status
    assert bool(bare.cached_files()) == (status == 0)


@pytest.mark.parametrize("status", [404, 500])
def test_server_error_installs_nothing(bare, releases, status):
    releases["micromamba-linux-64"] = status
    result = bare.run("build")
    assert result.returncode == 1
    assert "could not download" in result.stderr
    assert not bare.cached_files()


@pytest.mark.parametrize(
    ("present", "call"),
    [
        (["conda", "mamba", "micromamba"], "micromamba create"),
        (["conda", "mamba"], "mamba env create"),
        (["conda"], "conda env create"),
    ],
)
def test_takes_the_quickest_manager_on_path(bare, present, call):
    for name in present:
        install(bare.bin / name, MANAGER)
    assert bare.run("build").returncode == 0
    assert len(bare.calls(call)) == 1


def test_interrupted_creation_is_redone(machine):
    assert machine.run("build", INTERRUPT="1").returncode == -signal.SIGKILL
    assert list(machine.cache.rglob("half-written"))
    assert machine.run("dispatch_job").stdout == "trained\n"
    assert not list(machine.cache.rglob("half-written"))


def test_failed_creation_is_redone(machine):
    result = machine.run("build", MANAGER_FAILS="1")
    assert result.returncode == 1
    assert "could not create" in result.stderr
    assert machine.run("dispatch_job").stdout == "trained\n"


def test_concurrent_runs_set_up_once(machine):
    processes = [machine.start("dispatch_job", MANAGER_SECONDS="0.3") for _ in range(3)]
    assert [process.communicate(timeout=60)[0] for process in processes] == ["trained\n"] * 3
    assert len(machine.calls("micromamba")) == 1
    assert len(machine.calls("cmake --preset")) == 1
    assert len(machine.calls("cmake --build")) == 1


def test_is_silent_once_built(machine):
    machine.run("dispatch_job")
    assert machine.calls("cmake --build")[0].endswith(" dispatch_job troupe troupe_libtorch")
    result = machine.run("dispatch_job")
    assert (result.stdout, result.stderr) == ("trained\n", "")


def test_changed_environment_reconfigures(machine):
    machine.run("build")
    (machine.checkout / "environment.yml").write_text("dependencies: [cmake, ninja]\n")
    machine.run("build")
    assert machine.calls("cmake --preset") == ["cmake --preset release --fresh"] * 2


def test_becomes_the_program(machine):
    machine.set_program('printf "%s\\n" $$ "$PWD" "$@"; exit 7')
    process = machine.start("dispatch_job", "--job-name", "two words", "")
    lines = process.communicate(timeout=60)[0].splitlines()
    assert lines == [str(process.pid), str(machine.folder), "--job-name", "two words", ""]
    assert process.returncode == 7


def test_program_inherits_no_lock_or_build_variable(machine):
    machine.set_program("env; ls -l /proc/$$/fd")
    output = machine.run("dispatch_job", CXXFLAGS="-mine", prefix="mine").stdout
    assert ".lock" not in output
    seen = dict(line.split("=", 1) for line in output.splitlines() if re.match(r"\w+=", line))
    for name in ("PWD", "SHLVL", "_"):
        del seen[name]
    for name, program in (("TROUPE_PYTHON", "python"), ("TROUPE_FFMPEG", "ffmpeg")):
        assert seen.pop(name) == str(machine.checkout / "tools/setup" / program)
    assert seen == machine.env | {"CXXFLAGS": "-mine", "prefix": "mine"}


def test_failed_build_starts_nothing(machine):
    result = machine.run("dispatch_job", BUILD_FAILS="1")
    assert (result.returncode, result.stdout) == (1, "")
    assert "the build failed" in result.stderr


@pytest.mark.parametrize(("xdg", "cache"), [("xdg", "xdg/troupe"), ("", "home/.cache/troupe")])
def test_default_cache_folder(machine, xdg, cache):
    machine.run("build", TROUPE_CACHE_DIR="", XDG_CACHE_HOME=xdg)
    digest = hashlib.sha256((machine.checkout / "environment.yml").read_bytes()).hexdigest()
    assert (machine.folder / cache / "envs" / digest[:12] / "bin").is_dir()


def test_cache_folder_with_a_space_is_refused(machine):
    result = machine.run("build", TROUPE_CACHE_DIR=str(machine.folder / "my cache"))
    assert result.returncode == 1
    assert "Set TROUPE_CACHE_DIR" in result.stderr


def test_unsupported_system_is_named(machine):
    machine.pretend("Darwin arm64")
    result = machine.run("dispatch_job")
    assert result.returncode == 1
    assert "needs Linux" in result.stderr
    assert "Darwin arm64" in result.stderr


@pytest.mark.parametrize(
    "args",
    ["", "train", "build --preset", "build --preset=debug", "build -j", "test -k", "test extra"],
)
def test_bad_usage_exits_2_before_any_set_up(machine, args):
    result = machine.run(*args.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert not machine.calls("")


def test_build_jobs(machine):
    machine.run("build", "--preset", "asan", "one", TROUPE_BUILD_JOBS="7")
    assert machine.calls("cmake --build") == ["cmake --build --preset asan --parallel 7 -- one"]
    assert machine.run("build", TROUPE_BUILD_JOBS="0").returncode == 2
    machine.run("build")
    assert 1 <= int(machine.calls("cmake --build")[-1].split()[5]) <= os.cpu_count()


@pytest.mark.parametrize(
    ("args", "env", "status"),
    [
        ([], {}, 0),
        ([], {"CTEST_STATUS": "8"}, 1),
        ([], {"PYTEST_STATUS": "1"}, 1),
        ([], {"PYTEST_STATUS": "5"}, 1),
        (["-k", "Ring"], {"PYTEST_STATUS": "5"}, 0),
        (["-k", "Ring"], {"PYTEST_STATUS": "5", "CTEST_COUNT": "0"}, 1),
    ],
)
def test_test_runs_both_suites_and_fails_with_either(machine, args, env, status):
    assert machine.run("test", *args, **env).returncode == status
    assert machine.calls("ctest")
    assert machine.calls("python -m pytest")


def test_slow_tests_need_all(machine):
    machine.run("test")
    machine.run("test", "--all", "--preset", "tsan")
    assert machine.calls("python") == [
        f"python -m pytest {marks}{paths} in {machine.checkout}/build/{preset}"
        for marks, preset in (("-m not slow ", "release"), ("", "tsan"))
        for paths in ("--ignore=tests/language tests", "tests/language")
    ]


@pytest.mark.parametrize(
    ("driver", "flavour", "preset"),
    [(False, "", "release"), (True, "", "cuda"), (True, "cpu", "release"), (False, "cuda", "cuda")],
)
def test_the_flavour_follows_the_driver_unless_asked(machine, driver, flavour, preset):
    if driver:
        install(machine.bin / "nvidia-smi", "exit 1")
    first = machine.run("dispatch_job", TROUPE_FLAVOUR=flavour)
    assert ("solving for CUDA 13.0" in first.stderr) == (preset == "cuda")
    again = machine.run("dispatch_job", TROUPE_FLAVOUR=flavour)
    assert (again.stdout, again.stderr) == ("trained\n", "")
    for command in ("test", "bench"):
        assert machine.run(command, TROUPE_FLAVOUR=flavour).returncode == 0
        assert machine.calls("python")[-1].endswith(f"/build/{preset}")
    assert machine.calls("cmake --preset") == [f"cmake --preset {preset} --fresh"]
    # Here the language tests' environments are the CPU flavour's own.
    assert len(machine.calls("micromamba")) == 1 + (preset == "cuda")


def test_an_unknown_flavour_is_refused(machine):
    assert machine.run("build", TROUPE_FLAVOUR="gpu").returncode == 2
    assert not machine.calls("")


def test_the_cuda_flavour_has_the_cpus_pins_but_for_libtorch(machine):
    def pins(file):
        return set(re.findall(r"- (\S+=\S+)", file.read_text()))

    machine.run("build", TROUPE_FLAVOUR="cuda")
    shutil.copy(ROOT / "environment.yml", machine.checkout)
    machine.run("build", TROUPE_FLAVOUR="cuda")
    assert len(machine.calls("micromamba")) == 2
    cpu, cuda = (
        pins(ROOT / "environment.yml"),
        pins(machine.checkout / "build/cuda-environment.yml"),
    )
    (libtorch,) = cpu - cuda
    assert cuda - cpu == pins(ROOT / TOOLKIT) | {libtorch.replace("=cpu", "=cuda")}
