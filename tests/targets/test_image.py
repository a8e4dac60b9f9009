"""--rebuild, with stand-ins for the builders, and with real ones and a real registry."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import urllib.request
from pathlib import Path

import pytest

from tests.e2e.jobs import wait_until
from tests.e2e.ports import free_ports, listens
from tests.targets.drafts import draft
from troupe._errors import InputError
from troupe._targets import image, main
from troupe._targets.engine import RefusedError
from troupe._targets.job import Job

ROOT = Path(__file__).resolve().parents[2]
IMAGE = "registry.example.com:5000/robots/troupe:v1"
DIGEST = "sha256:" + "ab" * 32
PINNED = f"registry.example.com:5000/robots/troupe@{DIGEST}"

BUILDER = f"""#!{sys.executable} -IS
import json, os, sys
name, verb = os.path.basename(sys.argv[0]), sys.argv[1]
with open(os.path.dirname(sys.argv[0]) + "/calls", "a") as calls:
    print(json.dumps([name, *sys.argv[1:]]), file=calls)
print("STEP 1/1: FROM scratch@sha256:" + "0" * 64)
if os.environ.get("FAILING") == name + " " + verb:
    sys.exit("the builder's own reason")
if verb == "push" and "SILENT" not in os.environ:
    if name == "docker":
        print("v1: digest: {DIGEST} size: 527")
    else:
        open(sys.argv[2].removeprefix("--digestfile="), "w").write("{DIGEST}")
"""


def rebuild(gpus=0, **values):
    return image.rebuild(Job.parse(draft(Path("run"), {"image": IMAGE} | values, gpus=gpus)))


@pytest.fixture
def builders(tmp_path, monkeypatch):
    """Puts stand-ins, and nothing else, on PATH. Returns a reader of their calls."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    (folder / "calls").touch()

    def install(*names):
        for name in names:
            (folder / name).write_text(BUILDER)
            (folder / name).chmod(0o755)
        return lambda: [json.loads(line) for line in (folder / "calls").read_text().splitlines()]

    return install


@pytest.mark.parametrize("builder", ["docker", "podman", "buildah"])
def test_the_job_gets_the_digest_that_was_pushed(builders, builder, capfd):
    calls = builders(builder)
    assert rebuild() == PINNED
    _, build, push = calls()
    assert build[:4] == [builder, "build", f"--file={ROOT}/Dockerfile", f"--tag={IMAGE}"]
    assert build[-1] == str(ROOT)
    assert (push[1], push[-1]) == ("push", IMAGE)
    printed = capfd.readouterr()
    assert printed.out == ""  # dispatch_job --json prints there.
    assert "STEP 1/1" in printed.err


def test_the_stage_fits_the_job(builders, tmp_path):
    calls = builders("docker")
    theirs = tmp_path / "it's mine/Containerfile"
    theirs.parent.mkdir()
    theirs.touch()

    def stage(**values):
        rebuild(**values)
        return [word.partition("=")[2] for word in calls()[-2] if word.startswith("--target=")]

    assert stage() == ["cpu"]
    assert stage(gpus=1) == ["cuda"]
    assert stage(gpus=1, dockerfile=str(ROOT / "Dockerfile")) == ["cuda"]
    assert stage(build_stage="cuda") == ["cuda"]
    assert stage(gpus=1, dockerfile=str(theirs)) == []
    assert stage(dockerfile=str(theirs), build_stage="robot") == ["robot"]
    assert calls()[-2][-1] == str(theirs.parent)
    for name in ("cpu", "cuda"):
        assert f" AS {name}\n" in (ROOT / "Dockerfile").read_text()


def test_a_builder_that_does_not_work_is_passed_over(builders, monkeypatch):
    with pytest.raises(InputError, match="docker, podman or buildah.*--use-existing"):
        rebuild()
    monkeypatch.setenv("FAILING", "docker info")
    builders("docker")
    with pytest.raises(InputError, match="`docker info` fails: the builder's own reason"):
        rebuild()
    calls = builders("podman", "buildah")
    assert rebuild() == PINNED
    assert calls()[-1][:2] == ["podman", "push"]


@pytest.mark.parametrize("builder", ["docker", "podman"])
def test_a_failure_is_named(builders, builder, monkeypatch, capfd):
    calls = builders(builder)
    monkeypatch.setenv("FAILING", f"{builder} build")
    with pytest.raises(RefusedError, match="could not build .*Dockerfile"):
        rebuild()
    assert calls()[-1][1] == "build"
    assert "the builder's own reason" in capfd.readouterr().err
    monkeypatch.setenv("FAILING", f"{builder} push")
    with pytest.raises(RefusedError, match=f"`{builder} login registry.example.com:5000`"):
        rebuild()
    monkeypatch.delenv("FAILING")
    monkeypatch.setenv("SILENT", "")
    with pytest.raises(RefusedError, match="gave no digest"):
        rebuild()


@pytest.mark.parametrize(
    "name", ["troupe:cpu", "me/troupe", "example.com/Troupe", "example.com/a:", PINNED, "/a.sqsh"]
)
def test_a_name_that_cannot_be_pushed_is_refused_before_the_build(builders, name):
    calls = builders("docker")
    with pytest.raises(InputError, match="REGISTRY/NAME:TAG"):
        rebuild(image=name)
    assert calls() == []


@pytest.mark.parametrize("name", ["localhost/a", "hub:5000/a/b__c", "[::1]:5000/a-b.c"])
def test_a_name_needs_no_tag(builders, name):
    builders("docker")
    assert rebuild(image=name) == f"{name}@{DIGEST}"


def test_a_missing_dockerfile_is_named(builders, tmp_path, monkeypatch):
    builders("docker")
    with pytest.raises(InputError, match="which is not a file"):
        rebuild(dockerfile=str(tmp_path))
    # An installation, in a project that has a Dockerfile of its own.
    installed = tmp_path / "share/troupe/python/troupe/_targets/image.py"
    for folder in (tmp_path, tmp_path / "share"):
        folder.mkdir(exist_ok=True)
        (folder / "Dockerfile").touch()
    monkeypatch.setattr(image, "__file__", str(installed))
    with pytest.raises(InputError, match="only in a checkout.*`dockerfile`"):
        rebuild()


def test_only_rebuild_builds_and_it_pins_the_job(builders, tmp_path):
    calls = builders("docker", "osmo")
    file = tmp_path / "job.json"
    file.write_text(json.dumps(draft(tmp_path / "run", {"target": "osmo", "image": IMAGE})))
    assert main.main(["approve", str(file)]) == 0
    assert [call[0] for call in calls()] == ["osmo"]
    assert json.loads(file.read_text())["values"]["image"] == IMAGE
    assert main.main(["approve", str(file), "--rebuild"]) == 0
    assert json.loads(file.read_text())["values"]["image"] == PINNED


@pytest.fixture
def registry(tmp_path):
    if not (program := shutil.which("docker-registry")):
        pytest.skip("needs Debian's docker-registry")
    [port] = free_ports(1)
    host = f"127.0.0.1:{port}"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "registry")}}
    config = tmp_path / "registry.yml"
    config.write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": host}}))

    def is_up():
        assert server.poll() is None, (tmp_path / "registry.log").read_text()
        return listens(port)

    with (tmp_path / "registry.log").open("w") as log:
        server = subprocess.Popen([program, "serve", config], stdout=log, stderr=log)
    try:
        wait_until(is_up, "the registry")
        yield host
    finally:
        server.kill()
        server.wait()


def pull_file(pinned):
    """The content of /note in the image, as a node would get it."""
    host, name, digest = pinned.replace("@", "/").split("/")

    def get(kind, digest):
        request = urllib.request.Request(
            f"http://{host}/v2/{name}/{kind}/{digest}",
            headers={"Accept": "application/vnd.oci.image.manifest.v1+json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            content = reply.read()
        assert f"sha256:{hashlib.sha256(content).hexdigest()}" == digest
        return content

    layer = json.loads(get("manifests", digest))["layers"][-1]
    with tarfile.open(fileobj=io.BytesIO(get("blobs", layer["digest"]))) as archive:
        return archive.extractfile("note").read().decode()


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["podman", "buildah"])
def test_a_real_builder_pushes_to_a_real_registry(builder, registry, tmp_path, monkeypatch):
    if not (program := shutil.which(builder)) or os.geteuid() != 0:
        pytest.skip(f"needs {builder} and root")
    files = {
        "CONTAINERS_REGISTRIES_CONF": f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n',
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/graph"\n'
        f'runroot = "{tmp_path}/state"\n',
        "CONTAINERS_CONF": f'[engine]\ntmp_dir = "{tmp_path}/engine"\nlock_type = "file"\n'
        f'events_logger = "none"\n[network]\nnetwork_config_dir = "{tmp_path}/network"\n',
        "REGISTRY_AUTH_FILE": "{}",
    }
    for variable, text in files.items():
        (tmp_path / variable).write_text(text)
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    monkeypatch.setattr(image, "_BUILDERS", (os.path.basename(program),))
    context = tmp_path / "it's mine"
    context.mkdir()
    (context / "Dockerfile").write_text(
        "FROM scratch AS wanted\nCOPY note /note\nFROM scratch\nCOPY absent /note\n"
    )
    values = {"image": f"{registry}/troupe:v1", "dockerfile": str(context / "Dockerfile")}

    pins = []
    for note in ("first", "second"):
        (context / "note").write_text(note)
        pins.append(rebuild(build_stage="wanted", **values))
    assert [pull_file(pinned) for pinned in pins] == ["first", "second"]
    with pytest.raises(RefusedError, match="could not build"):
        rebuild(**values)
