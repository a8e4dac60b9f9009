"""Holds the tokenised prompts, and divides them between training and validation."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import pickle
import random
import struct
import zlib
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from troupe._answers import text_of
from troupe._config import Config
from troupe._errors import InputError, shorten
from troupe._examples import Example, Worded, Wording
from troupe._launcher import Registration
from troupe._readers import Rows, Source, open_registered, read_source
from troupe._tokenizer import Tokenizer

MAX_PROMPTS = 100_000_000
_BATCH_ROWS = 1024


class AnswerCheck(NamedTuple):
    """What a built-in reward must find in an answer."""

    reward: str
    weighted: bool
    find: Callable[[str], object]  # Returns None if it is not there.
    wanted: str


def _plain(value: Any) -> Any:
    # An object's repr may hold its address.
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__


def _digest(answer: Any) -> int:
    """The same in every process, and for a number whether or not a CSV file made text of it."""
    if not isinstance(answer, str):
        try:
            answer = json.dumps(answer, default=_plain, sort_keys=True)
        except (TypeError, ValueError):
            answer = type(answer).__name__
    return zlib.crc32(answer.encode(errors="replace"))


class _Store:
    """Flat arrays, which are small, and whose pages stay shared with forked workers."""

    def __init__(self) -> None:
        self.tokens = array("i")
        self.token_ends = array("q", [0])
        self.answer_digests = array("I")
        self.pickles = bytearray()
        self.pickle_ends = array("q", [0])
        self.unpicklable: dict[int, Example] = {}

    def __len__(self) -> int:
        return len(self.token_ends) - 1

    def add(self, tokens: Sequence[int], example: Example) -> None:
        try:
            self.pickles += pickle.dumps(tuple(example))
        except Exception:  # Such as an answer that is a lambda.
            self.unpicklable[len(self)] = example
        self.pickle_ends.append(len(self.pickles))
        self.answer_digests.append(_digest(example.answer))
        self.tokens.extend(tokens)
        self.token_ends.append(len(self.tokens))


class Prompts:
    def __init__(self, store: _Store, places: Sequence[int]) -> None:
        self._store = store
        self._places = places

    def __len__(self) -> int:
        return len(self._places)

    def tokens(self, index: int) -> list[int]:
        place, ends = self._places[index], self._store.token_ends
        return self._store.tokens[ends[place] : ends[place + 1]].tolist()

    def example(self, index: int) -> Example:
        """A fresh copy, so that a reward that changes it harms no other."""
        place, ends = self._places[index], self._store.pickle_ends
        if place in self._store.unpicklable:
            return self._store.unpicklable[place]
        return Example(*pickle.loads(self._store.pickles[ends[place] : ends[place + 1]]))

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for index, place in enumerate(self._places):
            tokens, answer = self.tokens(index), self._store.answer_digests[place]
            digest.update(struct.pack(f"<I{len(tokens) + 1}i", answer, len(tokens), *tokens))
        return digest.hexdigest()[:32]

    def hold_out(self, size: float, seed: int) -> tuple["Prompts", "Prompts"]:
        """The rest, and `size` prompts (below 1, that fraction) in a random order."""
        count = math.ceil(round(size * len(self), 6)) if size < 1 else int(size)
        if count >= len(self):
            raise InputError(
                f"data.validation_size holds out {count} of {len(self)} prompts, which leaves none "
                "to train on; lower it"
            )
        # Of the module's methods, only random() is promised to stay the same in every Python.
        draw = random.Random(seed).random
        order = sorted(self._places, key=lambda _: draw())
        rest, held = array("q", sorted(order[count:])), array("q", order[:count])
        return Prompts(self._store, rest), Prompts(self._store, held)


def _read(given: Rows | Source, revision: str | None) -> Rows:
    if isinstance(given, Rows):
        return given
    return read_source(dataclasses.replace(given, revision=given.revision or revision))


class PromptLoader:
    def __init__(
        self,
        config: Config,
        tokenizer: Tokenizer,
        wording: Wording,
        checks: Sequence[AnswerCheck],
        notices: list[str],
    ) -> None:
        self.commit: str | None = None  # Of training prompts from the hub, once they are loaded.
        self._config = config
        self._tokenizer = tokenizer
        self._wording = wording
        self._checks = checks
        self._notices = notices
        length = config.model.max_length or tokenizer.max_positions
        if not length:
            raise InputError("the model's config.json gives no length; set model.max_length")
        self._limit, self._limit_key = length - 1, "model.max_length"
        if 0 < config.data.max_prompt_tokens <= self._limit:
            self._limit, self._limit_key = config.data.max_prompt_tokens, "data.max_prompt_tokens"
        if self._limit < 1:
            raise InputError("model.max_length leaves no room for a prompt; raise it")

    def load(self, registered: Registration) -> tuple[Prompts, Prompts]:
        """The training prompts and the held-out ones."""
        data = self._config.data
        given = open_registered(registered.dataset, "dataset", self._config)
        if given is not None and data.path:
            self._notices.append(f"the launcher's dataset is used in place of {data.path}")
        if given is None and not data.path:
            raise InputError("there are no prompts; set data.path, or name a launcher with some")
        given = given or Source(data.path, data.subset, data.split)
        rows = _read(given, data.revision)
        train, self.commit = self._tokenize(rows), rows.commit

        held = open_registered(registered.validation_dataset, "validation_dataset", self._config)
        if held is not None and (data.validation_path or data.validation_split):
            self._notices.append("the launcher's validation_dataset is used, and not the config's")
        if held := held or self._validation_source():
            if data.validation_size:
                self._notices.append("data.validation_size is not used: there are held-out prompts")
            same = (
                isinstance(held, Source) and isinstance(given, Source) and held.path == given.path
            )
            return train, self._tokenize(_read(held, self.commit if same else None))
        if not data.validation_size:
            return train, Prompts(_Store(), ())
        seed = self._config.seed if data.seed is None else data.seed
        return train.hold_out(data.validation_size, seed)

    def _validation_source(self) -> Source | None:
        data = self._config.data
        # Another dataset has configurations of its own.
        is_other = data.validation_path and data.validation_path != data.path
        subset = data.validation_subset or (None if is_other else data.subset)
        if data.validation_path:
            source = Source(data.validation_path, subset, data.validation_split or data.split)
        elif not data.validation_split and not data.validation_subset:
            return None
        elif not data.path or os.path.isfile(data.path):
            raise InputError(
                "data.validation_split and data.validation_subset need a hub dataset in data.path; "
                "for a file, set data.validation_path or data.validation_size"
            )
        else:
            source = Source(data.path, subset, data.validation_split or data.split)
        if source == Source(data.path, data.subset, data.split):
            self._notices.append("the validation prompts are the training prompts")
        return source

    def _tokenize(self, rows: Rows) -> Prompts:
        store = _Store()
        long: list[int] = []
        unmatched: dict[AnswerCheck, tuple[int, Worded]] = {}  # How many, and the first.
        skips = self._config.data.long_prompts == "skip"
        worded = self._wording.apply(rows)
        while batch := list(itertools.islice(worded, _BATCH_ROWS)):
            texts, templated = [each.text for each in batch], [each.templated for each in batch]
            for each, tokens in zip(batch, self._tokenizer.encode(texts, templated), strict=True):
                self._check(tokens, rows, each)
                if len(tokens) > self._limit:
                    long.append(each.number)
                    if skips:
                        continue
                store.add(tokens[-self._limit :], each.example)
                for check in self._checks:
                    if check.find(text_of(each.example.answer)) is None:
                        count, first = unmatched.get(check, (0, each))
                        unmatched[check] = count + 1, first
            if len(store) > MAX_PROMPTS:
                raise InputError(f"{rows.place}{batch[-1].number}: over {MAX_PROMPTS} prompts")
        if long:
            note = (
                f"{len(long)} prompt{'s' * (len(long) > 1)} of over {self._limit} tokens "
                f"{'skipped' if skips else 'cut at the start'}, the first at {rows.place}{long[0]}"
            )
            if not store:
                raise InputError(f"{note}, and none is left; raise {self._limit_key}")
            self._notices.append(note)
        if not store:
            raise InputError(f"{rows.name} has no rows")
        for check, (count, first) in unmatched.items():
            note = (
                f"the reward {check.reward} can never match {count} of the {len(store)} answers, "
                f"such as {shorten(repr(first.example.answer), 60)} at {rows.place}{first.number}; "
                f"it needs {check.wanted}"
            )
            if check.weighted and count == len(store):
                raise InputError(f"{note}. Choose another reward, or another data.answer_column")
            self._notices.append(note)
        return Prompts(store, range(len(store)))

    def _check(self, tokens: Sequence[int], rows: Rows, worded: Worded) -> None:
        size = self._tokenizer.vocabulary_size
        if not tokens:
            cause = "the prompt has no tokens"
        elif size and max(tokens) >= size:
            cause = f"the prompt has token {max(tokens)}, and the model has only {size} tokens"
        elif len(tokens) > self._limit and self._config.data.long_prompts == "error":
            cause = (
                f"the prompt has {len(tokens)} tokens, and the limit is {self._limit}; raise "
                f'{self._limit_key}, or set data.long_prompts to "skip" or "truncate_left"'
            )
        else:
            return
        raise InputError(f"{rows.place}{worded.number}: {cause}")
