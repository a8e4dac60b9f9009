"""The service behind runtime/python/text_guest.h."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from troupe import _hub
from troupe._config import parse_config
from troupe._errors import InputError
from troupe._examples import Wording
from troupe._launcher import Registration, help_of, run_launcher
from troupe._prompts import PromptLoader, Prompts
from troupe._scorer import MAX_REWARD, Case, Outcome
from troupe._selection import answer_checks, needs_answer, select_scorers
from troupe._tokenizer import Tokenizer
from troupe._workers import Pool, Task

_Attempt = tuple[int, list[int], bool, bool]  # The prompt, the tokens, stopped and keep_text.


class TextService:
    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat

    def find_model(self, name: str, revision: str | None, with_weights: bool) -> dict[str, str]:
        folder, commit = _hub.find_model(name, revision or None, with_weights)
        return {"folder": str(folder), "revision": commit}

    def launcher_help(self, argv: list[str]) -> str:
        return help_of(argv)

    def load(self, toml: str, unset: dict[str, Any], argv: list[str]) -> dict[str, Any]:
        """Comes once, before `prompts` and `score`."""
        config = self._config = parse_config(toml, unset)
        notices: list[str] = []
        # Before the launcher, which may change the folder or the environment.
        folder, commit = _hub.find_model(config.model.name_or_path, config.model.revision, False)
        registered = run_launcher(argv) if argv else Registration()
        if registered.env is not None:
            raise InputError("the launcher supplies env=, but the job trains a language model")
        self._scorers = select_scorers(config, registered.rewards, notices)
        self._tokenizer = Tokenizer(folder)
        if any(scorer.needs_tokenizer for scorer in self._scorers):
            _ = self._tokenizer.full  # Now, and not within a reward's time limit.
        wording = Wording(
            config, self._tokenizer, registered.edit_prompt, needs_answer(self._scorers)
        )
        checks = answer_checks(self._scorers)
        loader = PromptLoader(config, self._tokenizer, wording, checks, notices)
        train, validation = loader.load(registered)
        self._splits = {"train": train, "validation": validation}
        stop_tokens = self._tokenizer.stop_tokens()
        if not stop_tokens:
            notices.append("the model names no stop token, so every completion runs to the limit")
        # The tokeniser's threads do not survive a fork.
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._pool = Pool(
            self._perform, config.reward.workers, config.reward.timeout_seconds, self._beat
        )
        return {
            "model": {"folder": str(folder), "revision": commit},
            "stop_tokens": stop_tokens,
            "train_prompts": len(train),
            "validation_prompts": len(validation),
            "fingerprint": train.fingerprint(),
            "data_revision": loader.commit or "",
            "notices": notices,
        }

    def prompts(self, split: str, indices: list[int]) -> list[list[int]]:
        prompts = self._checked(split, indices)
        return [prompts.tokens(index) for index in indices]

    def score(self, split: str, attempts: list[_Attempt]) -> list[dict[str, Any]]:
        prompts = self._checked(split, [attempt[0] for attempt in attempts])
        count = len(self._scorers)
        tasks = []
        for index, tokens, stopped, _ in attempts:
            self._beat()
            # A model may stop at a token that its tokeniser does not call special.
            said = tokens[:-1] if stopped else tokens
            payload = (split, index, self._tokenizer.decode(said), said, stopped)
            tasks += [Task(function, index, payload) for function in range(count)]
        outcomes = self._pool.run(tasks)
        grades = []
        for place, (index, _, _, keep_text) in enumerate(attempts):
            grades.append(self._grade(outcomes[place * count : (place + 1) * count]))
            if keep_text:
                self._beat()
                answer = prompts.example(index).answer
                grades[-1].update(
                    prompt=self._tokenizer.decode(prompts.tokens(index), keep_special=True),
                    completion=tasks[place * count].payload[2],
                    answer="" if answer is None else str(answer),
                )
        return grades

    def _checked(self, split: str, indices: Sequence[int]) -> Prompts:
        prompts = self._splits[split]
        for index in indices:
            if not 0 <= index < len(prompts):
                raise IndexError(f"there is no prompt {index} among the {len(prompts)} of {split}")
        return prompts

    def _perform(self, function: int, payload: tuple[str, int, str, list[int], bool]) -> Outcome:
        split, index = payload[:2]
        prompts = self._splits[split]
        return self._scorers[function](
            Case(
                self._config, self._tokenizer, prompts, index, prompts.example(index), *payload[2:]
            )
        )

    def _grade(self, outcomes: Sequence[Outcome]) -> dict[str, Any]:
        metrics: dict[str, float] = {}
        grade: dict[str, Any] = {"reward": 0.0, "metrics": metrics}
        for scorer, outcome in zip(self._scorers, outcomes, strict=True):
            if isinstance(outcome, str):
                grade.setdefault("error", f"the reward {scorer.name} {outcome}")
                if scorer.weight:
                    grade["reward"] = None
                continue
            metrics[f"reward/{scorer.name}"] = outcome[0]
            for key, value in outcome[1].items():
                metrics[f"reward/{scorer.name}/{key}"] = value
            if grade["reward"] is not None:
                grade["reward"] += scorer.weight * outcome[0]
        if abs(grade["reward"] or 0) > MAX_REWARD:
            grade.setdefault("error", f"the weighted sum of the rewards is over {MAX_REWARD}")
            grade["reward"] = None
        return grade
