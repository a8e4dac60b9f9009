"""Downloads, by the real libraries, from a small stand-in for the hub on this host."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from tests.language.guests import ROWS, TINY, Refused, jsonl

COMMIT = "c0ffee" + "0" * 34
NEWER = "beef" + "0" * 36
SMALL = {path.name: path.read_bytes() for path in TINY.glob("*.json")}
WEIGHTS = {
    "model.safetensors.index.json": b'{"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}',
    "a.safetensors": b"a",
    "b.safetensors": b"b",
}
UNWANTED = {"pytorch_model.bin": b"x", "consolidated.safetensors": b"y", "modeling.py": b"z"}
REPOS = {
    "org/model": SMALL | WEIGHTS | UNWANTED,
    "org/pickled": SMALL | UNWANTED,
    "org/gated": SMALL,
    "org/rows": {"train.jsonl": jsonl(ROWS).encode(), "test.jsonl": jsonl(ROWS[:2]).encode()},
}
# Or the library would also ask a service that the stand-in does not play.
NO_EXPORT = "import datasets; datasets.config.USE_PARQUET_EXPORT = False"


class Handler(BaseHTTPRequestHandler):
    commit = COMMIT

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {
            "Content_Length": len(body),
            "X_Repo_Commit": self.commit,
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlparse(self.path).path)
        self.server.requests.append((self.command, path))
        if self.server.outages:
            self.server.outages -= 1
            return self.reply(503)
        if "org/blocked" in path:
            return self.reply(403)
        match = re.search(r"/(org/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        if not match or match[1] not in REPOS:
            return self.reply(404, X_Error_Code="RepoNotFound")
        repo, verb, revision, name = match.groups()
        self.commit = revision if revision in (COMMIT, NEWER) else self.server.main
        files = REPOS[repo]
        if self.commit == NEWER:
            files = files | {"train.jsonl": jsonl(ROWS[:5]).encode()}
        tags = {each: hashlib.sha1(content).hexdigest() for each, content in files.items()}
        if revision not in ("", "main", COMMIT, NEWER):
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if verb in ("", "revision"):
            return self.reply(200, json.dumps({"id": repo, "sha": self.commit}).encode())
        if name and name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound")
        if verb != "resolve":
            tree = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": tags[n]} for n in files
            ]
            return self.reply(200, json.dumps(tree).encode())
        if repo == "org/gated":
            return self.reply(401, X_Error_Code="GatedRepo")
        return self.reply(200, files[name], ETag=tags[name])

    do_HEAD = do_POST = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.outages, server.main = [], 0, COMMIT
        server.variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_TOKEN": "hf_made_up",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def fetched(hub):
    return sorted(
        Path(path).name for verb, path in hub.requests if verb == "GET" and "/resolve/" in path
    )


def test_a_model_is_fetched_once_and_only_as_far_as_it_is_needed(guests, hub):
    named = {"model.name_or_path": "org/model"}
    first = guests.start(named, variables=hub.variables)
    assert first.inspect()["model"]["revision"] == COMMIT
    assert fetched(hub) == sorted(SMALL)

    offline = guests.start(named)
    with pytest.raises(Refused, match="HF_HUB_OFFLINE is set; run `troupe download CONFIG`"):
        offline.find_model()

    pinned = named | {"model.revision": COMMIT}
    replicas = [first, *(guests.start(pinned, variables=hub.variables) for _ in range(2))]
    for replica in replicas:
        replica.send("find_model", with_weights=True)
    found = [replica.receive() for replica in replicas]
    assert fetched(hub) == sorted(SMALL | WEIGHTS)
    folder = Path(found[0]["folder"])
    assert folder.is_relative_to(guests.folder / "hf")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == SMALL | WEIGHTS

    hub.requests.clear()
    assert found == [found[0]] * 3 == [offline.find_model()] * 3
    assert replicas[1].find_model() == replicas[1].inspect()["model"] == found[0]
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "revision", "cause"),
    [
        ("org/gated", None, "is gated; accept its terms .* `hf auth login`"),
        ("org/absent", None, "is neither here nor on the hub"),
        ("org/model", "v9", "no such revision"),
        ("org/pickled", None, "has no model.safetensors"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(guests, hub, name, revision, cause):
    settings = {"model.name_or_path": name, "model.revision": revision}
    guest = guests.start(settings, variables=hub.variables)
    with pytest.raises(Refused, match=f"INVALID_ARGUMENT: the model {name}.*{cause}") as caught:
        guest.find_model()
    assert "hf_made_up" not in str(caught.value) + guest.log.read_text()


def test_a_hub_that_is_down_is_tried_again_and_is_no_fault_of_the_input(guests, hub):
    guest = guests.start({"model.name_or_path": "org/model"}, variables=hub.variables)
    hub.outages = 1000
    with pytest.raises(Refused, match="UNAVAILABLE: twice in a row: the model org/model .*503"):
        guest.find_model()
    hub.outages = (1000 - hub.outages) // 2
    assert guest.find_model()["revision"] == COMMIT


@pytest.mark.slow
def test_a_dataset_that_a_proxy_withholds_is_explained(guests, hub):
    refusal = guests.start({"data.path": "org/blocked"}, variables=hub.variables).refusal()
    assert re.search("the hub or a proxy did not supply it; .* `troupe download CONFIG`", refusal)


def test_a_launchers_own_download_is_tried_again(guests):
    script = """
        import pathlib
        if not pathlib.Path("tried").exists():
            pathlib.Path("tried").touch()
            raise ConnectionResetError()
        troupe.launch()
    """
    assert guests.start(launcher=script).inspect()["train_prompts"] == len(ROWS)


@pytest.mark.slow
def test_a_dataset_stays_at_its_commit_when_the_branch_moves(guests, hub):
    script = f"{NO_EXPORT}; troupe.launch(dataset=troupe.Source('org/rows'))"

    def start(revision, variables=hub.variables):
        return guests.start({"data.path": None, "data.revision": revision}, script, (), variables)

    first = start(None).inspect()
    assert first["data_revision"] == COMMIT
    hub.main = NEWER
    moved = start("main").inspect()
    assert (moved["data_revision"], moved["train_prompts"]) == (NEWER, 5)
    assert f"at {COMMIT} is not in the cache" in start(COMMIT, variables={}).refusal()
    assert start(COMMIT).inspect() == first
    assert "check data.revision" in start("v9").refusal()


@pytest.mark.slow
def test_a_dataset_that_was_fetched_is_there_offline(guests, hub):
    settings = {"data.path": "org/rows", "data.validation_split": "test"}
    assert "troupe download CONFIG" in guests.start(settings).refusal()
    script = f"{NO_EXPORT}; troupe.launch()"
    online = guests.start(settings, script, variables=hub.variables).inspect()
    assert (online["train_prompts"], online["validation_prompts"]) == (10, 2)
    assert guests.start(settings).inspect() == online
    assert "train" in guests.start(settings | {"data.split": "dev"}).refusal()
