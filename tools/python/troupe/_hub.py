"""Fetches models and datasets from the Hugging Face hub, through its cache."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from troupe._errors import InputError, NetworkError, blame, causes_of, describe, is_network_fault

_INDEX = "model.safetensors.index.json"
_SMALL_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
]
_COMMIT = re.compile("[0-9a-f]{40}")
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
_DOWNLOAD = "run `troupe download CONFIG` where the hub can be reached, with the same HF_HOME"
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


@contextlib.contextmanager
def _alone(name: str) -> Iterator[None]:
    """Lets one process at a time fetch `name`, so that the others find it cached."""
    from filelock import FileLock
    from huggingface_hub import constants

    path = Path(constants.HF_HUB_CACHE, ".locks", "troupe--" + re.sub(r"[^\w.-]", "--", name)[:200])
    with contextlib.ExitStack() as stack:
        # A cache that is read-only gets no downloads; one with no locks only gets them twice.
        with contextlib.suppress(OSError, NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{path}.lock"))
        yield


def _explain(what: str, table: str, error: Exception) -> Exception:
    from huggingface_hub import constants, errors

    causes = causes_of(error)

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if constants.HF_HUB_OFFLINE:
        return InputError(f"{what} is not in the cache, and HF_HUB_OFFLINE is set; {_DOWNLOAD}")
    if caused_by(errors.GatedRepoError):
        return InputError(f"{what} is gated; accept its terms on the hub, then {_LOG_IN}")
    if caused_by(errors.RevisionNotFoundError):
        return InputError(f"{what} has no such revision on the hub; check {table}.revision")
    if caused_by(errors.RepositoryNotFoundError, errors.HFValidationError):
        return InputError(
            f"{what} is neither here nor on the hub; check the name or, if it is private, {_LOG_IN}"
        )
    if is_network_fault(error) or caused_by(errors.LocalEntryNotFoundError):
        return (NetworkError if is_network_fault(error) else InputError)(
            f"{what} is not in the cache, and the hub did not supply it "
            f"({describe(causes[-1])}); try again, or {_DOWNLOAD}"
        )
    # Of an HTTP error such as a proxy's 403, `datasets` keeps only this name in its text.
    if errors.LocalEntryNotFoundError.__name__ in str(error):
        return InputError(
            f"{what} is not in the cache, and the hub or a proxy did not supply it; "
            f"read it from a file instead, or {_DOWNLOAD}"
        )
    return InputError(f"cannot load {what}: {describe(error)}")


def _shards(folder: Path) -> list[str]:
    if not (folder / _INDEX).exists():
        return []
    with blame(f"cannot read {folder / _INDEX}"):
        return sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))


def _lacks(folder: Path, with_weights: bool) -> str | None:
    if not any((folder / name).exists() for name in _VOCABULARIES):
        return "tokenizer.json"
    weights = (_shards(folder) or ["model.safetensors"]) if with_weights else []
    return next((name for name in ["config.json", *weights] if not (folder / name).exists()), None)


def _snapshot(name: str, revision: str | None, with_weights: bool, cached: bool) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(files: list[str], at: str | None) -> Path:
        return Path(
            snapshot_download(name, revision=at, allow_patterns=files, local_files_only=cached)
        )

    folder = fetch(_SMALL_FILES + ([_INDEX] if with_weights else []), revision)
    if with_weights:
        # Only the index tells the shards from other copies of the weights.
        fetch(_shards(folder) or ["model.safetensors"], folder.name)
    return folder


def _cached(name: str, revision: str | None, with_weights: bool) -> Path | None:
    try:
        folder = _snapshot(name, revision, with_weights, cached=True)
    except (OSError, ValueError):
        return None
    return None if _lacks(folder, with_weights) else folder


def find_model(name: str, revision: str | None, with_weights: bool) -> tuple[Path, str]:
    """The model's folder and commit, which is empty for a folder of the user's."""
    if os.path.isdir(name):
        return Path(name).absolute(), ""
    if name.startswith(("/", ".", "~")):
        raise InputError(f"model.name_or_path: there is no folder {name}")
    from huggingface_hub import constants, errors, utils

    what = f"the model {name}" + (f" at {revision}" if revision else "")
    with _alone(name):
        cached = _cached(name, revision, with_weights)
        if cached and (constants.HF_HUB_OFFLINE or cached.name == revision):
            return cached, cached.name
        if constants.HF_HUB_OFFLINE:
            raise _explain(what, "model", errors.OfflineModeIsEnabled())
        if cached or not sys.stderr.isatty():
            utils.disable_progress_bars()
        if not cached and with_weights:
            print(f"fetching {what}", file=sys.stderr)
        try:
            folder = _snapshot(name, revision, with_weights, cached=False)
        except Exception as error:
            raise _explain(what, "model", error) from error
    if missing := _lacks(folder, with_weights):
        raise InputError(
            f"{what} has no {missing}. Troupe needs a config, a tokeniser and weights in "
            f"safetensors files; if the hub has them, {_DOWNLOAD}"
        )
    return folder, folder.name


def load_dataset(
    name: str, subset: str | None, split: str, revision: str | None
) -> tuple[Any, str | None]:
    """The rows, and their commit if they are from the hub."""
    import datasets

    datasets.disable_progress_bars()
    is_local = os.path.isdir(name)
    revision = None if is_local else revision
    what = f"the dataset {name}" + (f" at {revision}" if revision else "")
    with _alone(f"datasets/{name}"):
        try:
            rows = datasets.load_dataset(name, subset, split=split, revision=revision)
        except Exception as error:
            # A ValueError lists the subsets or the splits that there are.
            if is_local or isinstance(error, ValueError):
                raise InputError(f"cannot load {what}: {describe(error)}") from error
            raise _explain(what, "data", error) from error
    # The cache's folders are named after commits, and nothing else tells of one offline.
    folders = (Path(file["filename"]).parent.name for file in rows.cache_files)
    commit = next((folder for folder in folders if _COMMIT.fullmatch(folder)), None)
    if commit and revision and _COMMIT.fullmatch(revision) and commit != revision:
        # Without the hub, the library takes its newest copy, whatever was asked for.
        cause = ConnectionError(f"the newest copy in the cache is of {commit}")
        raise _explain(what, "data", cause)
    return rows, commit
