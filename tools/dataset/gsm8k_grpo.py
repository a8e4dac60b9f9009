"""Grade-school word problems from GSM8K, to be answered with a number after `####`.

The rows come from --data-dir, or else from the config's data.path, or else from the hub.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import troupe

INSTRUCTION = 'Work it out step by step, and end with "####" followed by the number alone.'


def ask_for_marker(prompt: Any, row: Mapping[str, Any], templated: bool) -> Any:
    """Gives messages, which go in the chat template whatever data.text_prompts is."""
    if isinstance(prompt, str) and prompt.strip() and not templated:
        prompt = [{"role": "user", "content": prompt}]
    match prompt:
        # Some prompts, such as those of verl's files, bring their own instruction.
        case [*earlier, {"role": "user", "content": str(text)} as last] if "####" not in str(
            prompt
        ):
            return [*earlier, {**last, "content": f"{text}\n{INSTRUCTION}"}]
    return prompt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="a folder with train.jsonl and test.jsonl")
    folder: Path | None = parser.parse_args().data_dir

    def source(config: troupe.Config, split: str) -> troupe.Source | None:
        if folder:
            return troupe.Source(folder / f"{split}.jsonl")
        return None if config.data.path else troupe.Source("openai/gsm8k", "main", split)

    def held_out(config: troupe.Config) -> troupe.Source | None:
        data = config.data
        chosen = data.validation_size or (data.validation_path and not folder)
        return None if chosen else source(config, "test")

    troupe.launch(
        dataset=lambda config: source(config, "train"),
        validation_dataset=held_out,
        rewards=[troupe.rewards.gsm8k],
        edit_prompt=ask_for_marker,
    )


if __name__ == "__main__":
    main()
