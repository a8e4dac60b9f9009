"""Reading, wording, tokenising and dividing prompts."""

import re

import pyarrow
import pyarrow.parquet
import pytest

from tests.language.guests import ROOT, ROWS, ids, jsonl

TABLE = [("007=", "007"), ("12=", "1,2")]
TWO_ROWS = [{"prompt": prompt, "answer": answer} for prompt, answer in TABLE]
LAUNCHERS = ROOT / "tools/dataset"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    "{% if add_generation_prompt %}[{{ strftime_now('%Y') }}]{% endif %}"
)


def from_file(guests, name, content, settings=None):
    return guests.start({"data.path": guests.write(name, content), **(settings or {})})


def ascii_model(guests, **tokenizer_config):
    """A token for each character, and a BOS that the tokeniser adds."""
    characters = [*"0123456789=", "<eos>", "?", "<s>", "\n"]
    characters += [chr(code) for code in range(32, 127) if chr(code) not in characters]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    text = [{"Sequence": {"id": "A", "type_id": 0}}]
    tokenizer = {
        "added_tokens": [
            {"id": characters.index(name), "content": name, "special": True, **flags}
            for name in ("<eos>", "<s>")
        ],
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"Regex": "[\\s\\S]"},
            "behavior": "Isolated",
            "invert": False,
        },
        "model": {
            "type": "WordLevel",
            "unk_token": "?",
            "vocab": {name: n for n, name in enumerate(characters)},
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, *text],
            "pair": text,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [13], "tokens": ["<s>"]}},
        },
    }
    return guests.model(
        tokenizer=tokenizer,
        tokenizer_config={"bos_token": "<s>", **tokenizer_config},
        config={"vocab_size": len(characters), "max_position_embeddings": 2048},
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff" + jsonl(TWO_ROWS).replace("\n", "\r\n \r\n")),
        ("a.csv", 'prompt,answer\n007=,007\n12=,"1,2"'),
        ("a.CSV", '\ufeff\r\nanswer,question ,\r\n007,007=,\r\n,,\r\n"1,2",12=,\r\n\r\n'),
        ("a.csv", "problem;solution\r007=;007\r12=;1,2\r"),
        ("a.csv", 'Prompt, ANSWER\n007=, 007\n12=, "1,2"\n'),
        ("a.tsv", "prompt\tanswer\n007=\t007\n12=\t1,2\n"),
    ],
)
def test_files_read_alike_however_they_were_saved(guests, name, content):
    guest = from_file(guests, name, content)
    assert guest.table() == TABLE
    # Runs keep the fingerprint, so it must never change.
    assert guest.inspect()["fingerprint"] == "53dd56e3db73b78f200d3c83a0ba36b3"


def test_verls_parquet_layout_is_read_as_it_is(guests):
    rows = [
        {
            "data_source": "digits",
            "prompt": [{"role": "user", "content": prompt}],
            "reward_model": {"style": "rule", "ground_truth": answer},
            "extra_info": {"answer": "a worked solution", "index": 0},
        }
        for prompt, answer in TABLE
    ]
    path = guests.folder / "train.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert guests.start({"data.path": str(path)}).table() == TABLE
    rows[1]["prompt"] = None
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    assert f"{path}: row 2: the prompt is empty" in guests.start({"data.path": str(path)}).refusal()


def test_columns_may_be_named_and_nested(guests):
    rows = [{"prompt": "9", "in": {"text": "1="}, "a.b": 1}]
    columns = {"data.prompt_column": "in.text", "data.answer_column": "a.b"}
    assert from_file(guests, "a.jsonl", jsonl(rows), columns).table() == [("1=", "1")]


GOOD = '{"prompt": "1=", "answer": "1"}\n\n'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", GOOD + '{"prompt": ', "a.jsonl:3: this is not JSON"),
        ("a.jsonl", GOOD + "[" * 100_000, "a.jsonl:3: this is not JSON"),
        ("a.jsonl", GOOD + "[1]", "a.jsonl:3: a row must be like"),
        ("a.jsonl", GOOD + '{"prompt": "1"}', "a.jsonl:3: this row has no `answer`"),
        ("a.jsonl", GOOD + '{"prompt": 1, "answer": 1}', "a.jsonl:3: the prompt must be text"),
        ("a.jsonl", GOOD + '{"prompt": [{}], "answer": 1}', "a.jsonl:3: a message needs"),
        ("a.jsonl", GOOD + '{"prompt": "\\ud800", "answer": 1}', "a.jsonl:3: the prompt has half"),
        ("a.jsonl", GOOD.encode() + b'{"prompt": "\xe9"}', "a.jsonl:3: this is not UTF-8"),
        ("a.jsonl", GOOD + " " * (2**24 + 1), "a.jsonl:3: a line may have 16777216"),
        ("a.jsonl", '{"text": "1"}', "only text; name one in data.prompt_column"),
        ("a.jsonl", '{"prompt": "1"}', "only prompt; name one in data.answer_column"),
        ("a.csv", 'prompt,answer\n"1\n=",1\n\n2=,1,000\n', "a.csv:5: this row has 3 cells"),
        ("a.csv", 'prompt,answer\n1=,1\n"2=,2\n3=,3\n', "a.csv:3: this is not CSV"),
        ("a.csv", "prompt,answer\n1=,\n", "a.csv:2: `answer` is empty"),
        ("a.csv", "prompt,answer,answer\n", "a.csv:1: the header has `answer` twice"),
        ("a.csv", "prompt,answer\n", "a.csv has no rows"),
        ("a.parquet", "not Parquet", "cannot read"),
        ("a.xlsx", "", "ends in .jsonl, .csv or .parquet"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_row_is_reported_with_its_place(guests, name, content, cause):
    assert cause in from_file(guests, name, content).refusal()


def test_data_that_is_not_there_is_reported(guests):
    assert "no data file /no/a.csv" in guests.start({"data.path": "/no/a.csv"}).refusal()
    assert "there are no prompts" in guests.start({"data.path": None}).refusal()


def test_long_prompts_follow_the_setting(guests):
    content = f"prompt,answer\n1=,1\n{'1' * 60}234=,1\n"
    assert "a.csv:3: the prompt has 64 tokens, and the limit is 63; raise model.max_length" in (
        from_file(guests, "a.csv", content).refusal()
    )
    guest = from_file(guests, "a.csv", content, {"data.long_prompts": "skip"})
    assert guest.prompts() == [ids("1=")]
    assert "1 prompt of over 63 tokens skipped, the first at" in guest.inspect()["notices"][0]
    for limit in ({"data.max_prompt_tokens": 3}, {"model.max_length": 4}):
        settings = {"data.long_prompts": "truncate_left", "generation.max_new_tokens": 1, **limit}
        assert from_file(guests, "a.csv", content, settings).prompts() == [ids("1="), ids("34=")]


def test_the_held_out_split_follows_the_seed_and_shares_no_prompt(guests):
    def held_out(settings):
        guest = guests.start(settings)
        train, held = guest.table(), guest.table("validation")
        assert sorted(train + held) == [(row["prompt"], row["answer"]) for row in ROWS]
        return "".join(answer for _, answer in held)

    assert held_out({"data.validation_size": 3, "seed": 1}) == "980"
    assert held_out({"data.validation_size": 0.3, "seed": 2, "data.seed": 1}) == "980"
    assert held_out({"data.validation_size": 3, "seed": 2}) != "980"
    assert "leaves none" in guests.start({"data.validation_size": 10}).refusal()


def test_the_fingerprint_is_of_the_training_tokens_and_answers(guests):
    def fingerprint(prompts, answer="7", settings=None):
        rows = [
            {"prompt": prompt, "answer": answer, "id": len(guests.started)} for prompt in prompts
        ]
        return from_file(guests, "a.jsonl", jsonl(rows), settings).inspect()["fingerprint"]

    first = fingerprint(["12", "3"])
    held_out = {"data.validation_path": guests.write("v.jsonl", GOOD)}
    assert first == fingerprint(["12", "3"], 7, held_out)
    others = [fingerprint(["1", "23"]), fingerprint(["3", "12"]), fingerprint(["12", "3"], "8")]
    assert len({first, *others}) == 4


def test_answers_that_a_reward_can_never_match_are_refused_or_counted(guests):
    def start(answers, **weights):
        rows = [{"prompt": "1=", "answer": answer} for answer in answers]
        settings = {"reward.functions": list(weights), "reward.weights": list(weights.values())}
        return from_file(guests, "a.jsonl", jsonl(rows), settings)

    assert "gsm8k can never match 2 of the 2 answers" in start(["yes", "1/2"], gsm8k=1).refusal()
    assert "boxed_math can never match" in start(["So\n#### 4"], boxed_math=1).refusal()
    [notice] = start(["4", "no", "#### 5"], gsm8k=1).inspect()["notices"]
    assert re.search(r"1 of the 3 answers, such as 'no' at .*a.jsonl:2; it needs a number", notice)
    [notice] = start(["yes"], exact_match=1, last_number=0).inspect()["notices"]
    assert "last_number can never match" in notice


def test_a_cosmos_style_dataset_is_set_up_and_read(guests):
    script = """
        class Digits:
            def setup(self, config):
                self.count = config.algorithm.group_size
            def __len__(self):
                return self.count
            def __getitem__(self, index):
                return [{"role": "user", "content": "1="}] if index else "0="
            def get_reference_answer(self, index):
                return lambda text: int(text) + index
        troupe.launch(
            dataset=lambda config: Digits(),
            validation_dataset=Digits,
            rewards=lambda completion, check: check(completion),
        )
    """
    settings = {"algorithm.group_size": 2, "data.prompt_column": "q", "reward.functions": None}
    guest = guests.start(settings, script)
    assert guest.prompts() == guest.prompts("validation") == [ids("0="), ids("1=")]
    assert guest.rewards(["5", "5"], [0, 1]) == [5, 6]


def test_a_datasets_dataset_and_a_folder_of_splits_are_read(guests):
    guests.write("set/train.jsonl", jsonl(ROWS))
    guests.write("set/test.jsonl", jsonl(ROWS[:1]))
    script = f"import datasets\ntroupe.launch(dataset=datasets.Dataset.from_list({TWO_ROWS}))"
    settings = {"data.path": str(guests.folder / "set"), "data.validation_split": "test"}
    guest = guests.start(settings, script)
    assert (guest.table(), guest.table("validation")) == (TABLE, [("0=", "0")])


def test_saved_folders_are_read_and_another_dataset_has_its_own_subset(guests):
    guests.write("other/train.jsonl", jsonl(ROWS[:1]))
    script = f"""
        import datasets
        rows = datasets.Dataset.from_list({TWO_ROWS})
        datasets.DatasetDict(a=rows.select([0]), b=rows.select([1])).save_to_disk("both")
        rows.save_to_disk("one")
        troupe.launch()
    """
    settings = {
        "data.path": "both",
        "data.split": "a+b",
        "data.subset": "main",
        "data.validation_path": "other",
        "data.validation_split": "train",
    }
    guest = guests.start(settings, script)
    assert (guest.table(), guest.table("validation")) == (TABLE, [("0=", "0")])
    guest = guests.start({"data.path": "one", "data.validation_split": "test"})
    assert "one has no split `test`, only train" in guest.refusal()


def test_prompts_go_in_the_chat_template_with_one_bos(guests):
    chat = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user")]
    script = f"""
        def count(completion, reference, *args, **extras):
            return len(extras["tokenizer"](completion).input_ids)
        troupe.launch(dataset=[{{"prompt": "hi"}}, {{"prompt": {chat}}}], rewards=count)
    """
    settings = {
        "model.name_or_path": ascii_model(guests, chat_template=TEMPLATE),
        "data.system_prompt": "Be brief",
        "data.prompt_suffix": "!",
        "reward.functions": None,
    }
    guest = guests.start(settings, script)
    assert [prompt for prompt, _ in guest.table()] == [
        "<s>[system]Be brief[user]hi![2024]",
        "<s>[system]s[user]u[assistant]a[user]u![2024]",
    ]
    assert guest.rewards(["123"]) == [4]


def test_a_prompt_that_is_in_the_template_already_stays_as_it_is(guests):
    model = ascii_model(guests, chat_template=TEMPLATE)
    rows = [{"prompt": text, "answer": 1} for text in ("<s>[user]a[2024]So", "In [2024]")]
    guest = from_file(guests, "a.jsonl", jsonl(rows), {"model.name_or_path": model})
    assert [text for text, _ in guest.table()] == ["<s>[user]a[2024]So", "<s>[user]In [2024][2024]"]


def test_raw_text_skips_the_template_but_the_gsm8k_launchers_prompts_do_not(guests):
    def chat(text):
        return [{"role": "user", "content": text}]

    prompts = ["a", chat("b"), chat("c ####"), "<s>[user]d[2024]"]
    rows = jsonl({"prompt": prompt, "answer": 1} for prompt in prompts)
    settings = {
        "model.name_or_path": ascii_model(guests, chat_template=TEMPLATE),
        "data.path": guests.write("a.jsonl", rows),
        "data.text_prompts": "raw",
    }
    plain = guests.start(settings)
    launched = guests.start(settings, argv=[LAUNCHERS / "gsm8k_grpo.py"])
    unchanged = ["<s>[user]c ####[2024]", "<s>[user]d[2024]"]
    assert [text for text, _ in plain.table()] == ["<s>a", "<s>[user]b[2024]", *unchanged]
    assert [re.sub("\n.*####.*[.]", "+", text) for text, _ in launched.table()] == [
        "<s>[user]a+[2024]",
        "<s>[user]b+[2024]",
        *unchanged,
    ]


def test_text_with_no_template_gets_one_bos(guests):
    rows = [{"prompt": prompt, "answer": 1} for prompt in ("a", "<s>b")]
    guest = from_file(guests, "a.jsonl", jsonl(rows), {"model.name_or_path": ascii_model(guests)})
    assert [prompt for prompt, _ in guest.table()] == ["<s>a", "<s>b"]


def test_the_gsm8k_launcher_asks_for_the_marker_wherever_its_rows_come_from(guests):
    path = guests.write(
        "gsm/train.jsonl", jsonl([{"question": "2+2?", "answer": "So\n#### 4"}] * 2)
    )
    guests.write("gsm/test.jsonl", jsonl([{"question": "3+3?", "answer": "#### 6"}]))
    settings = {
        "model.name_or_path": ascii_model(guests),
        "reward.functions": ["gsm8k", "last_number"],
        "reward.weights": [1, 0],
    }
    script = LAUNCHERS / "gsm8k_grpo.py"
    guest = guests.start(settings | {"data.path": None}, argv=[script, "--data-dir", "gsm"])
    assert guest.inspect()["notices"] == []
    [(prompt, answer)] = guest.table("validation")
    assert re.fullmatch(r"<s>3\+3\?\n.*####.*", prompt) and answer == "#### 6"
    [grade] = guest.score(["4"])
    assert grade["metrics"] == {"reward/gsm8k": 0, "reward/last_number": 1}
    assert guests.start(settings | {"data.path": path}, argv=[script]).table() == guest.table()


def test_the_arithmetic_launcher_holds_out_problems_that_it_never_trains_on(guests):
    model = ascii_model(guests, chat_template="{{ messages[-1].content }}")
    settings = {"model.name_or_path": model, "data.path": None}
    script = LAUNCHERS / "arithmetic.py"
    guest = guests.start(settings, argv=[script, "--negative"])

    def problems(split):
        table = [(prompt.removeprefix("<s>"), answer) for prompt, answer in guest.table(split)]
        assert all(str(eval(prompt)) == answer for prompt, answer in table)
        return {tuple(sorted(prompt.split())) for prompt, _ in table}

    train, held = problems("train"), problems("validation")
    assert len(held) == guest.inspect()["validation_prompts"] == 500
    assert len(train) > 2000 and not train & held
    assert "widen the ranges" in guests.start(settings, argv=[script, "--operations=*"]).refusal()


@pytest.mark.slow
def test_a_million_rows_fit_in_little_memory(guests):
    content = "prompt,answer\n" + "".join(f"{n}=,{n}\n" for n in range(1_000_000))
    guest = from_file(guests, "a.csv", content, {"data.validation_size": 1000})
    assert guest.inspect()["train_prompts"] == 999_000
    assert guest.rewards(["999999"], [998_999]) == [1]
    assert guest.descendants()[0].memory_info().rss < 400e6
