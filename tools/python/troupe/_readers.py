"""Reads rows from files, from the hub and from a launcher's objects."""

import csv
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from troupe import _hub
from troupe._config import Config
from troupe._errors import InputError, blame, describe, shorten

MAX_LINE_CHARACTERS = 1 << 24

Row = Mapping[str, Any]
Numbered = Iterator[tuple[int, Any]]


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or a hub dataset, read as `data.path` and the other keys of these names would be."""

    path: str | os.PathLike[str]
    subset: str | None = None
    split: str = "train"
    revision: str | None = None


@dataclasses.dataclass(frozen=True)
class Rows:
    name: str
    place: str  # Followed by a row's number, it says where the row is.
    numbered: Numbered
    has_columns: bool = True  # If not, each row is {"prompt", "answer"}, whatever the config says.
    commit: str | None = None  # Of a dataset from the hub.


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}:{number}: a line may have {MAX_LINE_CHARACTERS} characters at most"
                )
            if not is_unicode(line) or "\0" in line:
                raise InputError(
                    f"{path}:{number}: this is not UTF-8, or has a NUL; save it as UTF-8"
                )
            yield line


def is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _read_jsonl(path: Path) -> Numbered:
    for number, line in enumerate(_lines(path), 1):
        # Files that were joined with `cat` have a BOM each.
        if not (text := line.lstrip("\ufeff").strip()):
            continue
        try:
            row = json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = error if not isinstance(error, json.JSONDecodeError) else error.msg
            raise InputError(
                f"{path}:{number}: this is not JSON ({cause}); each line must be one whole object, "
                "with no list around them"
            ) from None
        yield number, row


def _csv_records(path: Path, delimiter: str, spaced: bool) -> Numbered:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(_lines(path), delimiter=delimiter, skipinitialspace=spaced, strict=True)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}:{start}: this is not CSV ({error}); close each quoted cell, and double the "
            "quotes inside it"
        ) from None


def _read_csv(path: Path) -> Numbered:
    # Spreadsheets use a semicolon where the comma is the decimal mark.
    first = next((line for line in _lines(path) if line.strip()), "")
    delimiter = max(",;\t", key=first.count)
    # A space may be part of a prompt, unless the header has one after its separators too.
    records = _csv_records(path, delimiter, spaced=f"{delimiter} " in first)
    number, header = next(records, (0, []))
    names = [name.strip() for name in header]
    while names and not names[-1]:
        names.pop()
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path}:{number}: the header has `{repeated[0]}` twice; rename one")
    for number, cells in records:
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{path}:{number}: this row has {len(cells)} cells and the header has {len(names)} "
                f"({shorten(', '.join(names))}); the header must come first, and a cell that "
                f"holds {delimiter!r} needs quotes"
            )
        yield number, dict(zip(names, cells, strict=False))


def _read_parquet(path: Path) -> Numbered:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        batches = file.iter_batches(batch_size=1024, use_threads=False)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)


_READERS = {
    ".jsonl": _read_jsonl,
    ".ndjson": _read_jsonl,
    ".json": _read_jsonl,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".parquet": _read_parquet,
}


def _guarded(name: str, numbered: Numbered) -> Numbered:
    with blame(f"cannot read {name}"):
        yield from numbered


def _read_saved(folder: Path, split: str) -> Numbered:
    """What `save_to_disk` wrote. `load_dataset` would take its bookkeeping for the rows."""
    import datasets

    datasets.disable_progress_bars()
    saved = datasets.load_from_disk(str(folder))
    if isinstance(saved, datasets.Dataset):
        saved = dict.fromkeys(("train", str(saved.split or "train"), folder.name), saved)
    parts = [part.strip() for part in split.split("+")]
    if missing := [part for part in parts if part not in saved]:
        raise InputError(f"{folder} has no split `{missing[0]}`, only {', '.join(saved)}")
    yield from enumerate((row for part in parts for row in saved[part]), 1)


def read_source(source: Source) -> Rows:
    name = os.fspath(source.path)
    path = Path(name)
    reader = _READERS.get(path.suffix.lower())
    if reader and path.is_file():
        place = f"{path}: row " if reader is _read_parquet else f"{path}:"
        return Rows(name, place, _guarded(name, reader(path)))
    if path.exists() and not path.is_dir():
        raise InputError(f"{name}: data must be in a file that ends in .jsonl, .csv or .parquet")
    if not path.exists() and (reader or name.startswith(("/", ".", "~"))):
        raise InputError(f"there is no data file {name}")
    place = f"{name} ({source.split}): row "
    if (path / "dataset_dict.json").exists() or (path / "state.json").exists():
        return Rows(name, place, _guarded(name, _read_saved(path, source.split)))
    dataset, commit = _hub.load_dataset(name, source.subset, source.split, source.revision)
    return Rows(name, place, _guarded(name, enumerate(dataset, 1)), commit=commit)


def _read_indexed(dataset: Any, name: str) -> Numbered:
    answer_of = getattr(dataset, "get_reference_answer", None)
    for index in range(len(dataset)):
        try:
            item = dataset[index]
            row = {"prompt": item, "answer": answer_of(index)} if answer_of else item
        except Exception as error:
            raise InputError(f"{name}, index {index}: {describe(error)}") from error
        yield index, row


def open_registered(dataset: Any, name: str, config: Config) -> Rows | Source | None:
    """What a launcher gave as `name`; None leaves the rows to the config."""
    name = f"the launcher's {name}"
    with blame(f"{name} failed"):
        if callable(dataset):
            is_class = isinstance(dataset, type) and hasattr(dataset, "setup")
            dataset = dataset() if is_class else dataset(config)
        if callable(setup := getattr(dataset, "setup", None)):
            setup(config)
    if dataset is None or isinstance(dataset, Source):
        return dataset
    if isinstance(dataset, str | os.PathLike):
        return Source(dataset)
    if isinstance(dataset, Mapping):
        raise InputError(
            f"{name} is a dict of {shorten(', '.join(map(str, dataset)))}; give one split, or a "
            "list of rows"
        )
    has_columns = not hasattr(dataset, "get_reference_answer")
    if has_columns and isinstance(dataset, Iterable):
        return Rows(name, f"{name}, index ", _guarded(name, enumerate(dataset)))
    if hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__"):
        return Rows(
            name, f"{name}, index ", _guarded(name, _read_indexed(dataset, name)), has_columns
        )
    raise InputError(
        f"{name} is of type {type(dataset).__name__}; give a list of dicts, a datasets.Dataset, "
        "or an object with __len__, __getitem__ and get_reference_answer"
    )
