"""The built-in rewards. A launcher's own functions may call them."""

import re
from collections.abc import Sequence

from troupe import _answers
from troupe._config import Config

__all__ = [
    "boxed_math",
    "exact_match",
    "format",
    "gsm8k",
    "last_number",
    "overlong",
    "single_choice",
]


def gsm8k(completion: str, reference: object) -> float:
    """1 if the number after the last `####` is the reference's, which may also stand alone."""
    wanted = _answers.wanted_number(_answers.text_of(reference))
    return float(wanted is not None and _answers.marked_number(completion) == wanted)


def last_number(completion: str, reference: object) -> float:
    """1 if the last number anywhere in the completion is the last in the reference."""
    wanted = _answers.last_number(_answers.text_of(reference))
    return float(wanted is not None and _answers.last_number(completion) == wanted)


def exact_match(completion: str, reference: object) -> float:
    """1 if the texts are the same but for white space at their ends."""
    return float(
        reference is not None and completion.strip() == _answers.text_of(reference).strip()
    )


def boxed_math(completion: str, reference: object) -> float:
    r"""1 if the last `\boxed{}` holds the reference, or what the reference's own last one holds."""
    given, wanted = (
        _answers.last_boxed(completion),
        _answers.wanted_math(_answers.text_of(reference)),
    )
    return float(given is not None and wanted is not None and _answers.same_math(given, wanted))


def _choice(text: str) -> str:
    inside, closed, _ = text.partition("<answer>")[2].partition("</answer>")
    return (inside if closed else text).strip().lower()


def single_choice(completion: str, reference: object) -> float:
    """1 if the first `<answer>` tags, or else the whole texts, are the same but for case."""
    wanted = _choice(_answers.text_of(reference))
    return float(wanted != "" and _choice(completion) == wanted)


def format(completion: str, reference: object = None) -> float:
    """1 for `<think>...</think>`, an empty line and `<answer>...</answer>`, and nothing else."""
    thought, _, rest = completion.partition("</think>")
    thinks_once = thought.startswith("<think>") and thought.count("<think>") == 1
    answers = re.fullmatch(r"\n\n<answer>.*</answer>\n?", rest, re.DOTALL)
    return float(thinks_once and answers is not None)


def overlong(
    completion: str, reference: object, *, completion_ids: Sequence[int], config: Config
) -> float:
    """Falls from 0 to -1 over the last `reward.overlong_buffer` tokens that are allowed."""
    limit: int = config.generation.max_new_tokens
    buffer: int = config.reward.overlong_buffer or max(1, limit // 5)
    return max(-1.0, min(0.0, (limit - buffer - len(completion_ids)) / buffer))
