"""Finds the prompt and the answer in a row, and words the prompt as the model sees it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from troupe._config import Config
from troupe._errors import InputError, blame, describe, shorten
from troupe._launcher import PromptEditor
from troupe._readers import Row, Rows, is_unicode
from troupe._tokenizer import Chat, Tokenizer

_PROMPT_COLUMNS = ("prompt", "question", "problem")
_ANSWER_COLUMNS = ("reward_model.ground_truth", "answer", "solution")
_ABSENT = object()


class Example(NamedTuple):
    prompt: str | Chat  # Before the system prompt, the suffix and the template.
    answer: Any
    row: Row


class Worded(NamedTuple):
    number: int
    example: Example
    text: str
    templated: bool


def _cell(row: Any, column: str) -> Any:
    if not isinstance(row, Mapping):
        return _ABSENT
    if column in row:
        return row[column]
    outer, dot, inner = column.partition(".")
    return _cell(row.get(outer), inner) if dot else _ABSENT


def _find_column(row: Row, key: str, candidates: Sequence[str], needed: bool) -> str | None:
    found = next((column for column in candidates if _cell(row, column) is not _ABSENT), None)
    if found is None:
        spellings = {str(column).lower(): column for column in row}
        found = next((spellings[c.lower()] for c in candidates if c.lower() in spellings), None)
    if found is None and needed:
        raise InputError(
            f"there is no column {' or '.join(f'`{name}`' for name in candidates)}, only "
            f"{shorten(', '.join(map(str, row)), 200) or 'an empty row'}; name one in data.{key}"
        )
    return found


def _checked_prompt(prompt: Any) -> str | Chat:
    if hasattr(prompt, "tolist"):  # pandas holds a chat as an array.
        prompt = prompt.tolist()
    if prompt is None or prompt == [] or (isinstance(prompt, str) and not prompt.strip()):
        raise InputError("the prompt is empty")
    if isinstance(prompt, str):
        return prompt
    if not isinstance(prompt, list | tuple):
        raise InputError(f"the prompt must be text or a list of messages: {shorten(repr(prompt))}")
    for message in prompt:
        if not all(isinstance(_cell(message, key), str) for key in ("role", "content")):
            raise InputError(
                f"a message needs a `role` and a `content` that are text: {shorten(repr(message))}"
            )
    return [dict(message) for message in prompt]


def _takes(function: PromptEditor, parameter: str) -> bool:
    with blame("the launcher's edit_prompt must be a function of (prompt, row)"):
        return parameter in inspect.signature(function).parameters


class Wording:
    """Turns rows into the texts to tokenise."""

    def __init__(
        self, config: Config, tokenizer: Tokenizer, editor: PromptEditor | None, needs_answer: bool
    ) -> None:
        self._data = config.data
        self._tokenizer = tokenizer
        self._editor = editor
        self._editor_asks = editor is not None and _takes(editor, "templated")
        self._needs_answer = needs_answer
        self._uses_template = config.data.chat_template and tokenizer.has_template

    def apply(self, rows: Rows) -> Iterator[Worded]:
        columns: tuple[str, str | None] | None = None if rows.has_columns else ("prompt", "answer")
        for number, row in rows.numbered:
            try:
                if not isinstance(row, Mapping):
                    raise InputError(
                        f'a row must be like {{"prompt": ..., "answer": ...}}: {shorten(repr(row))}'
                    )
                columns = columns or self._columns_of(row)
                example = self._example(row, *columns)
                text, templated = self._word(example.prompt)
                if not is_unicode(text):
                    raise InputError("the prompt has half of a surrogate pair, which is not text")
            except ImportError:
                raise
            except Exception as error:
                raise InputError(f"{rows.place}{number}: {describe(error)}") from error
            yield Worded(number, example, text, templated)

    def _columns_of(self, row: Row) -> tuple[str, str | None]:
        prompt, answer = self._data.prompt_column, self._data.answer_column
        prompt = _find_column(row, "prompt_column", [prompt] if prompt else _PROMPT_COLUMNS, True)
        needed = self._needs_answer or bool(answer)
        answers = [answer] if answer else _ANSWER_COLUMNS
        return str(prompt), _find_column(row, "answer_column", answers, needed)

    def _example(self, row: Row, prompt_column: str, answer_column: str | None) -> Example:
        prompt = _cell(row, prompt_column)
        answer = _cell(row, answer_column) if answer_column else None
        for column, value in ((prompt_column, prompt), (answer_column, answer)):
            if value is _ABSENT:
                raise InputError(f"this row has no `{column}`, unlike the first")
        if self._needs_answer and (answer is None or str(answer).strip() == ""):
            raise InputError(f"`{answer_column}` is empty, so no completion could match it")
        if self._editor and self._editor_asks:
            templated = isinstance(prompt, str) and self._tokenizer.is_templated(prompt)
            prompt = self._editor(prompt, row, templated=templated)
        elif self._editor:
            prompt = self._editor(prompt, row)
        return Example(_checked_prompt(prompt), answer, row)

    def _word(self, prompt: str | Chat) -> tuple[str, bool]:
        system, suffix = self._data.system_prompt, self._data.prompt_suffix
        is_raw = isinstance(prompt, str) and self._data.text_prompts == "raw"
        if isinstance(prompt, str):
            if self._tokenizer.is_templated(prompt):
                if system or suffix:
                    raise InputError(
                        "the prompt is in the chat template already, so data.system_prompt and "
                        "data.prompt_suffix cannot be added; give the bare text, or unset them"
                    )
                return prompt, True
            prompt = [{"role": "user", "content": prompt}]
        chat = [dict(message) for message in prompt]
        if suffix:
            asked = [message for message in chat if message["role"] == "user"]
            if not asked:
                raise InputError("the prompt has no user message to take data.prompt_suffix")
            asked[-1]["content"] += suffix
        if system and all(message["role"] != "system" for message in chat):
            chat.insert(0, {"role": "system", "content": system})
        if self._uses_template and not is_raw:
            return self._tokenizer.render(chat), True
        return "\n\n".join(message["content"] for message in chat), False
