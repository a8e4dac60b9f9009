"""A model's tokeniser, chat template and stop tokens."""

import datetime
import functools
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from troupe._errors import InputError, blame

Chat = list[dict[str, Any]]

_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
_TOKEN_KEYS = {"bos_token", "eos_token", "pad_token", "unk_token"}
_DATE_CALL = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TODAY = datetime.date(2024, 7, 26)


def _read_settings(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    with blame(f"cannot read {path}"):
        return dict(json.loads(path.read_bytes()))


def _check_library() -> None:
    import tokenizers

    if not tokenizers.__version__.startswith("0."):
        raise InputError(
            f"tokenizers {tokenizers.__version__} has another interface than Troupe uses; run "
            f"`{sys.executable} -m pip install transformers 'tokenizers<1'`"
        )


def _load_plain(folder: Path) -> Any:
    """tokenizer.json, if transformers would add nothing to it: its import takes seconds."""
    settings = _read_settings(folder / "tokenizer_config.json")
    others = ("special_tokens_map.json", "added_tokens.json", "chat_template.*")
    if (
        settings.pop("tokenizer_class", None) not in _GENERIC_CLASSES
        or not settings.keys() <= _TOKEN_KEYS
        or any(any(folder.glob(pattern)) for pattern in others)
        or not (folder / "tokenizer.json").exists()
    ):
        return None
    from tokenizers import Tokenizer

    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    special = [each.content for each in backend.get_added_tokens_decoder().values() if each.special]
    return backend if all(token in special for token in settings.values()) else None


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._model = _read_settings(folder / "config.json")
        if not self._model:
            raise InputError(f"{folder} has no config.json, so it is not a model's folder")
        with blame(f"cannot load the tokeniser in {folder}"):
            _check_library()
            self._backend = _load_plain(folder)
            if self._backend is not None:
                settings = _read_settings(folder / "tokenizer_config.json")
                self._bos, self._eos = settings.get("bos_token"), settings.get("eos_token")
                self.has_template = False
            else:
                self._backend = self.full.backend_tokenizer
                self._bos, self._eos = self.full.bos_token, self.full.eos_token
                self.has_template = bool(self.full.chat_template)
        self._backend.no_truncation()
        self._backend.no_padding()

    @functools.cached_property
    def full(self) -> Any:
        """The tokeniser as transformers has it."""
        # Or it says at each start that PyTorch is missing.
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
        from transformers import AutoTokenizer

        if not any(self._folder.glob("tokenizer.*")) and not any(self._folder.glob("vocab.*")):
            raise InputError(f"{self._folder} has no tokenizer.json; save the tokeniser there too")
        return AutoTokenizer.from_pretrained(
            self._folder, trust_remote_code=False, local_files_only=True
        )

    @property
    def max_positions(self) -> int | None:
        return self._model.get("max_position_embeddings")

    @property
    def vocabulary_size(self) -> int | None:
        """Of the model, which may differ from the tokeniser's."""
        return self._model.get("vocab_size")

    def stop_tokens(self) -> list[int]:
        found = [self._backend.token_to_id(self._eos)] if self._eos else []
        for settings in (_read_settings(self._folder / "generation_config.json"), self._model):
            named = settings.get("eos_token_id")
            found += named if isinstance(named, list) else [named]
        return sorted({token for token in found if isinstance(token, int) and token >= 0})

    @functools.cached_property
    def _template(self) -> str:
        """With one date for good, since prompts must be the same on every day of a run."""
        return _DATE_CALL.sub(
            lambda call: json.dumps(_TODAY.strftime(call[2])), self.full.get_chat_template()
        )

    def render(self, chat: Chat, for_reply: bool = True) -> str:
        text: str = self.full.apply_chat_template(
            chat, chat_template=self._template, tokenize=False, add_generation_prompt=for_reply
        )
        return text

    @functools.cached_property
    def _frame(self) -> tuple[str, str]:
        """The first token that the template writes after BOS, and what opens the reply."""
        chat = [{"role": "user", "content": "x"}]
        opened, closed = self.render(chat), self.render(chat, for_reply=False)
        tokens = self._backend.encode(
            opened.removeprefix(self._bos or ""), add_special_tokens=False
        )
        start = self.decode(tokens.ids[:1], keep_special=True)
        return start, opened.removeprefix(closed) if opened.startswith(closed) else ""

    def is_templated(self, text: str) -> bool:
        if not self.has_template:
            return False
        start, reply = self._frame
        starts = text.startswith((start, self._bos or start))
        return starts and bool(reply.strip()) and reply in text

    def encode(self, texts: Sequence[str], templated: Sequence[bool]) -> list[list[int]]:
        """A text gets the tokeniser's special tokens, unless it has them already."""
        bare = [
            not done and not (self._bos and text.startswith(self._bos))
            for text, done in zip(texts, templated, strict=True)
        ]
        batches = {
            add: iter(
                self._backend.encode_batch_fast(
                    [text for text, wanted in zip(texts, bare, strict=True) if wanted == add],
                    add_special_tokens=add,
                )
            )
            for add in set(bare)
        }
        return [next(batches[add]).ids for add in bare]

    def decode(self, tokens: Sequence[int], keep_special: bool = False) -> str:
        text: str = self._backend.decode(tokens, skip_special_tokens=not keep_special)
        return text
