"""The built-in rewards, users' functions, and what happens when those go wrong."""

from types import SimpleNamespace

import pytest

from tests.e2e.jobs import is_gone, wait_until
from tests.language.guests import ROOT, ids, jsonl
from troupe import rewards


@pytest.mark.parametrize(
    ("completion", "reference", "marked", "anywhere"),
    [
        ("#### 72", "72", 1, 1),
        ("#### 72.", "72", 1, 1),
        ("#### 72.0", "72", 1, 1),
        ("####72", "72", 1, 1),
        ("#### $72", "72", 1, 1),
        ("so 72", "72", 0, 1),
        ("#### 1,072", "1072", 1, 1),
        ("#### 1,072.", 1072, 1, 1),
        ("#### 1072", "2 * 536 = <<2*536=1072>>1072\n#### 1,072", 1, 1),
        ("#### 5 #### 72", "72", 1, 1),
        ("#### 72 #### 5", "72", 0, 0),
        ("#### 72" + " x" * 300, "72", 1, 1),
        ("#### -3", "-3", 1, 1),
        ("#### -$3", "-3", 1, 1),
        ("#### -3", "3", 0, 0),
        ("#### **18** eggs, of 20", "18", 1, 0),
        ("#### 72.5", "72", 0, 0),
        ("#### 72/5", "72", 0, 0),
        ("#### 7,2", "72", 0, 0),
        ("#### 1. First", "1", 0, 1),
        ("#### 2) **Add them**", "2", 0, 1),
        ("#### 1,072. That is all.", "1072", 1, 1),
        ("#### 72.\nThat is 3 more", "72", 1, 0),
        ("#### 5 + 3 = 8", "5", 0, 0),
        ("#### 5*3", "5", 0, 0),
        ("#### 5 or 6", "5", 0, 0),
        ("#### 5 million", "5", 0, 1),
        ("#### 3 1/2", "3", 0, 0),
        (r"#### 3\frac{1}{2}", "3", 0, 0),
        ("#### 18 (3 + 15)", "18", 1, 0),
        ("#### 4 pies", "4", 1, 1),
        ("#### 42", "4.2E+01", 1, 1),
        ("#### 4e3", "4", 0, 0),
        ("#### 3", "3-", 0, 1),
        ("#### .5", 0.5, 1, 1),
        ("#### 0.00001", 1e-5, 1, 1),
        ("10-3", "3", 0, 1),
        ("It is done.5", "5", 0, 1),
        ("#### 9007199254740993", "9007199254740992", 0, 0),
        ("#### 2", "2 and 3 make 5", 0, 0),
        ("#### 72\n####", "72", 0, 1),
        ("no number", "none here", 0, 0),
        ("####", "####", 0, 0),
        ("", None, 0, 0),
        pytest.param("#### " + "9" * 100_000, "9", 0, 0, id="huge"),
    ],
)
def test_numbers_are_compared_as_numbers(completion, reference, marked, anywhere):
    assert rewards.gsm8k(completion, reference) == marked
    assert rewards.last_number(completion, reference) == anywhere


@pytest.mark.parametrize(
    ("given", "reference", "score"),
    [
        (r"\frac{1}{2}", "0.5", 1),
        (r"\dfrac12", r"So it is $\boxed{\frac{2}{4}}$.", 1),
        ("-3/4", r"\frac{-3}{4}", 1),
        (r"1\frac{1}{2}", "1.5", 1),
        ("0.33", r"\frac13", 0),
        (r"\frac{\sqrt3}{2}", r"$\frac{\sqrt{3}}{2}$", 1),
        (r"\frac{\sqrt2}{2}", r"\frac{\sqrt{3}}{2}", 0),
        (r"x = 10{,}000", "10000", 1),
        (r"90^\circ", "90", 1),
        (r"\$5.50", "5.5", 1),
        (r"12 \text{ cm}^2", "12", 1),
        (r"\text{(B)}", "B", 1),
        (r"\text{even}", r"\text{odd}", 0),
        (r"\left( 0.5, 2 \right]", r"(\frac12,2]", 1),
        ("(1, 2)", "(1,2]", 0),
        ("1, 2", "12", 0),
        ("1, 200", "1200", 0),
        ("1 2", "12", 0),
        (r"1 \quad 2", "12", 0),
        (r"10\,000", "10000", 1),
        (r"10,\!000", "10000", 1),
        (r"\frac 1 2", "0.5", 1),
        ("1 1/2", "11/2", 0),
        ("1 1/2", "1.5", 1),
        (r"4 \text{ a.m.}", r"4 \text{ p.m.}", 0),
        (r"4\text{ p.m.}", "4 p.m.", 1),
        (r"5 \text{ million}", "5", 0),
        (r"5 \text{ cm}", r"5 \text{ m}", 0),
        (r"5 \, \text{cm}", "5 cm", 1),
        (r"1 \text{ hour}", r"$1\text{ Hours}$", 1),
        (r"\{1, 2\}", r"\{1,2\}", 1),
        ("x^{2}+1", "x^2 + 1", 1),
        ("1/0", "2/0", 0),
        ("", "", 0),
    ],
)
def test_boxed_math_knows_common_spellings(given, reference, score):
    assert rewards.boxed_math(rf"Not \boxed{{7}} but $\boxed{{{given}}}$.", reference) == score


def test_boxed_math_needs_a_closed_box():
    assert [rewards.boxed_math(text, 7) for text in ("7", r"\boxed{7", r"\boxed 7")] == [0, 0, 1]


def test_the_text_rewards():
    assert [rewards.exact_match(text, 7) for text in (" 7\n", "07", "7.")] == [1, 0, 0]
    assert rewards.exact_match("", None) == 0
    choices = ["b", "I say <answer> B </answer>", "I say B", "<answer>A</answer><answer>B</answer>"]
    assert [rewards.single_choice(text, "<answer>B</answer>") for text in choices] == [1, 1, 0, 0]
    good = "<think>a < b\nso</think>\n\n<answer>B</answer>"
    bad = [" " + good, good + ".", good.replace("\n\n", "\n"), "<think>" + good, "<think>x</think>"]
    assert [rewards.format(text) for text in [good, *bad]] == [1, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(("buffer", "scores"), [(0, [0, 0, -0.5, -1]), (40, [0, -0.5, -0.75, -1])])
def test_overlong_falls_over_the_buffer(buffer, scores):
    config = SimpleNamespace(
        generation=SimpleNamespace(max_new_tokens=100),
        reward=SimpleNamespace(overlong_buffer=buffer),
    )
    lengths = [10, 80, 90, 100]
    found = [rewards.overlong("", None, completion_ids=[0] * n, config=config) for n in lengths]
    assert found == scores


def test_functions_are_weighted_and_logged(guests):
    file = guests.write("own.py", "def size(c, r): return len(c), {'odd': len(c) % 2, 'say': 'x'}")
    functions = ["exact_match", f"{file}:size", "overlong", "last_number"]
    guest = guests.start(
        {
            "reward.functions": functions,
            "reward.weights": [2, 0.25, 1, 0],
            "generation.max_new_tokens": 4,
            "reward.overlong_buffer": 2,
        }
    )
    right, long = guest.score(["3", "003"], [3, 3])
    assert (right["reward"], long["reward"]) == (2.25, 0.25)
    assert long["metrics"] == {
        "reward/exact_match": 0,
        "reward/size": 3,
        "reward/size/odd": 1,
        "reward/overlong": -0.5,
        "reward/last_number": 1,
    }


def test_a_function_gets_the_extras_that_it_names(guests):
    script = """
        def some(text, answer, prompt, *, row, completion_ids, prompt_ids, stopped, scale=2):
            assert (text, answer, prompt, row.pop("answer")) == ("12", "4", "4=", "4")
            assert (completion_ids, prompt_ids) == ([1, 2], [4, 10])
            return scale + stopped
        async def later(text, answer, config):
            return config.reward.workers
        troupe.launch(rewards=[some, (later, 10)])
    """
    guest = guests.start({"reward.functions": None}, script)
    assert guest.rewards(["12", "12"], [4, 4]) == [13, 13]
    assert guest.rewards(["12"], [4], stopped=False) == [12]


def test_a_stop_token_is_no_part_of_the_text_even_if_it_is_not_special(guests):
    model = guests.model(generation_config={"eos_token_id": [10, 9]}, config={"eos_token_id": 8})
    guest = guests.start({"model.name_or_path": model})
    assert guest.inspect()["stop_tokens"] == [8, 9, 10, 11]
    tokens = [[11, *ids("0=")]]
    guest.send("score", split="train", indices=[0], tokens=tokens, stopped=True, keep_text=False)
    assert [(grade["reward"], grade["completion"]) for grade in guest.receive()] == [(1, "")]


def test_a_verl_function_runs_unchanged(guests):
    row = {
        "data_source": "digits",
        "prompt": [{"role": "user", "content": "1="}],
        "reward_model": {"style": "rule", "ground_truth": "1"},
        "extra_info": {"index": 6},
    }
    file = guests.write(
        "verl_reward.py",
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None, **kwargs):\n"
        "    assert data_source == 'digits'\n"
        "    right = solution_str == ground_truth\n"
        "    return {'score': right * extra_info['index'], 'acc': right, 'pred': solution_str}\n",
    )
    path = guests.write("rows.jsonl", jsonl([row]))
    guest = guests.start({"data.path": path, "reward.functions": [f"{file}:compute_score"]})
    right, wrong = guest.score(["1", "2"])
    assert right["metrics"] == {"reward/compute_score": 6, "reward/compute_score/acc": 1}
    assert (right["reward"], wrong["reward"]) == (6, 0)


@pytest.mark.parametrize(
    ("functions", "weights", "registered", "reward", "notice"),
    [
        (None, None, "[(five, 2)]", 10, None),
        (["five"], None, "(five, 2)", 10, None),
        (["five"], [3], "(five, 2)", 15, None),
        (["exact_match"], None, "troupe.rewards.exact_match", 1, None),
        (["exact_match"], [2], "{'exact_match': five}", 10, "in place of the built-in"),
        (["exact_match"], [2], "five", 7, "the reward is 2 x exact_match + 1 x five"),
    ],
)
def test_a_launchers_rewards_join_the_configs(
    guests, functions, weights, registered, reward, notice
):
    guest = guests.start(
        {"reward.functions": functions, "reward.weights": weights},
        f"def five(c, r): return 5\ntroupe.launch(rewards={registered})",
    )
    assert guest.rewards(["0"]) == [reward]
    assert [notice in text for text in guest.inspect()["notices"]] == [True] * bool(notice)


@pytest.mark.parametrize(
    ("functions", "registered", "cause"),
    [
        (None, "None", "there is no reward"),
        (["own"], "{'mine': lambda c, r: 1}", "no reward `own`; name one of mine, boxed_math"),
        (["gsm8k"], "{'again': troupe.rewards.gsm8k}", "twice, also as gsm8k"),
        (None, "[lambda c, r: 1, lambda c, r: 2]", "two rewards named lambda"),
        (None, "['gsm8k']", "must be a function"),
        (None, "(lambda c, r: 1, 0)", "every reward has weight 0"),
        (None, "lambda c, r, promt: 1", "'promt'"),
        (None, "lambda c: 1", "must take (completion, reference)"),
        (None, "lambda prompt, completion: 1", "`prompt` must come after"),
        (None, "lambda completions, **kwargs: [1]", "A function for TRL"),
        (["/no/file.py:f"], "None", "no file /no/file.py"),
    ],
)
def test_a_reward_that_cannot_work_is_refused_at_the_start(guests, functions, registered, cause):
    guest = guests.start({"reward.functions": functions}, f"troupe.launch(rewards={registered})")
    assert cause in guest.refusal()


FAULTS = {
    "raise KeyError('lost')": "raised KeyError: 'lost' (at ",
    "sys.exit(4)": "raised SystemExit: 4",
    "os._exit(0)": "ended its process with status 0",
    "ctypes.string_at(0)": "was killed by SIGSEGV",
    "time.sleep(600)": "took over 1 s (reward.timeout_seconds)",
    "ctypes.PyDLL(None).sleep(600)": "took over 1 s",
    "return float('nan')": "returned nan",
    "return 1e39": "returned 1e+39",
    "return None": "returned None",
    "return '1'": "returned '1'",
    "return {'acc': 1}": "returned {'acc': 1}",
    "return 1, dict.fromkeys(range(65), 1)": "reported 65 metrics",
    "return reward(completion, reference)": "raised RecursionError",
}


@pytest.mark.parametrize("workers", [1, 3])
def test_a_fault_costs_only_its_completion(guests, workers):
    code = "import ctypes, os, resource, sys, time\n"
    code += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\ndef reward(completion, reference):\n"
    code += "".join(f"    if completion == '{n}': {line}\n" for n, line in enumerate(FAULTS))
    guest = guests.scoring_with(
        code + "    return len(completion)",
        {"reward.timeout_seconds": 1, "reward.workers": workers},
    )
    grades = guest.score([text for n in range(len(FAULTS)) for text in (str(n), "=" * (n + 1))])
    for n, cause in enumerate(FAULTS.values()):
        failed, next_one = grades[2 * n : 2 * n + 2]
        assert failed["error"].startswith(f"the reward reward {cause}")
        assert (failed["reward"], failed["metrics"]) == (None, {})
        assert (next_one["reward"], next_one["error"]) == (n + 1, "")
    assert "guest0.py:5 in reward" in grades[0]["error"]


def test_a_fault_in_a_function_with_no_weight_leaves_the_reward(guests):
    guest = guests.start(launcher="import os\ntroupe.launch(rewards=(lambda c, r: os._exit(1), 0))")
    [grade] = guest.score(["0"])
    assert (grade["reward"], grade["metrics"]) == (1, {"reward/exact_match": 1})
    assert "lambda ended its process" in grade["error"]


def test_a_function_that_always_hangs_is_given_up_on_and_its_children_are_killed(guests):
    script = """
        import subprocess
        def stuck(completion, reference):
            subprocess.run(["sh", "-c", "echo $$ >>children; exec sleep 600"])
        troupe.launch(rewards=stuck)
    """
    guest = guests.start({"reward.timeout_seconds": 0.5}, script)
    grades = guest.score(["0"] * 512, [n // 64 for n in range(512)])
    assert sum("took over" in grade["error"] for grade in grades) == 4
    assert sum("was not called" in grade["error"] for grade in grades) == 508
    assert all("reward/exact_match" in grade["metrics"] for grade in grades)
    children = [int(word) for word in (guests.folder / "children").read_text().split()]
    assert children
    wait_until(lambda: all(map(is_gone, children)), "the function's children to end")


def test_a_prompt_that_always_hangs_costs_no_other_prompt(guests):
    guest = guests.scoring_with(
        "import time\ndef reward(c, r): return time.sleep(600) if r == '0' else 1",
        {"reward.timeout_seconds": 0.5},
    )
    assert guest.rewards(["1"] * 16, [0] * 8 + [1] * 8) == [None] * 8 + [1] * 8


def test_workers_score_at_the_same_time(guests):
    code = """
        import multiprocessing, os
        barrier = multiprocessing.Barrier(3)
        def reward(completion, reference):
            barrier.wait()
            return os.getpid()
    """
    assert len(set(guests.scoring_with(code, {"reward.workers": 3}).rewards(["1"] * 3))) == 3


def test_a_list_of_scores_points_to_the_wrapper_for_trl(guests):
    guest = guests.scoring_with("def reward(prompts, completions, **kwargs): return [1.0]")
    assert "A function for TRL" in guest.score(["0"])[0]["error"]


@pytest.mark.parametrize(
    ("prompt", "text"),
    [("1=", "each"), ([{"role": "user", "content": "1="}], "each[0]['content']")],
)
def test_the_manuals_wrapper_runs_a_function_for_trl(guests, prompt, text):
    section = (ROOT / "docs/moving.md").read_text().partition("## TRL")[2]
    launcher = section.partition("```python\n")[2].partition("```")[0]
    guests.write(
        "my_rewards.py",
        "def accuracy(prompts, completions, gold, **kwargs):\n"
        f"    return [{text} == right or None for each, right in zip(completions, gold)]\n",
    )
    rows = guests.write("rows.jsonl", jsonl([{"prompt": prompt, "gold": "12"}]))
    guest = guests.start({"reward.functions": None, "data.path": rows}, launcher)
    assert guest.rewards(["12", "13"]) == [1, 0]
