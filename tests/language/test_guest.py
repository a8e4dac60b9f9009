"""The guest process: how it starts, fails and ends, and what it makes of a launcher."""

import json
import os
import signal
import sys

import pytest

from tests.e2e.jobs import is_gone, wait_until
from tests.language.guests import ROOT, TINY, Refused, ids

SPAWN_AND_HANG = """
    import ctypes, pathlib, subprocess
    helper = subprocess.Popen(["sleep", "600"])
    def reward(completion, reference):
        if completion == "9":
            child = subprocess.Popen(["sleep", "600"])
            pathlib.Path("hanging").touch()
            ctypes.PyDLL(None).sleep(600)
        return 1
"""


def test_a_launcher_runs_once_as_main_with_its_arguments_and_neighbours(guests):
    guests.write("neighbour.py", "ANSWER = '7'")
    guest = guests.start(
        {"python.custom": json.dumps({"prompt": "12="}), "seed": 5},
        """
        import os, sys, neighbour
        print("printed", __name__, sys.argv[1:])
        os.write(1, b'{"result": 0}\\n')
        def rows(config):
            assert config.seed == 5 and config.data.subset is None and config.model.lora.rank == 0
            return [{"prompt": config.custom["prompt"], "answer": neighbour.ANSWER}]
        troupe.launch(dataset=rows)
        sys.exit(0)
        """,
        argv=["--level", "two words"],
    )
    assert guest.table() == [("12=", "7")]
    assert guest.rewards(["7", "8"]) == [1, 0]
    assert "in place of" in guest.inspect()["notices"][0]
    assert guest.log.read_text().count("printed __main__ ['--level', 'two words']") == 1


def test_a_script_that_registers_nothing_leaves_all_to_the_config(guests):
    assert guests.start(launcher="troupe.launch()").inspect() == guests.start().inspect()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("def f():\n    1 / 0\nf()", "ZeroDivisionError: division by zero (at {}:3 in f, from"),
        ("def (", "SyntaxError"),
        ("def main():\n    troupe.launch()", "ended without calling troupe.launch"),
        ("raise SystemExit(0)", "ended without calling troupe.launch"),
        ("raise SystemExit(2)", "exited with status 2"),
        ("import not_installed", "-m pip install not_installed"),
        ("import cosmos_rl.launcher", "how to port"),
        ("troupe.launch(); troupe.launch()", "twice"),
        ("troupe.launch(reward_fns=[])", "reward_fns"),
        ("troupe.launch(dataset=lambda config: config.data.name)", "no `name` here, only path"),
        ("troupe.launch(dataset=3)", "of type int"),
        ("troupe.launch(dataset={'train': []})", "give one split"),
        ("troupe.launch(dataset=[])", "has no rows"),
    ],
)
def test_a_bad_launcher_is_explained(guests, script, cause):
    assert cause.format(guests.folder / "guest0.py") in guests.start(launcher=script).refusal()


def test_the_interpreter_is_the_configs_before_the_variables(guests):
    nowhere = {"TROUPE_PYTHON": "/no/python"}
    assert "/no/python" in guests.start(variables=nowhere).refusal()
    assert guests.start({"python.executable": sys.executable}, variables=nowhere).inspect()
    assert "Python 3.11" in guests.start({"python.executable": "false"}).refusal()


def test_a_local_model_is_found_with_no_python(guests):
    guest = guests.start({"python.executable": "/no/python"})
    assert guest.find_model() == {"folder": str(TINY), "revision": ""}


def test_a_missing_library_says_what_to_install(guests):
    guest = guests.start(launcher="import sys; sys.modules['tokenizers'] = None; troupe.launch()")
    assert "pip install transformers datasets jinja2" in guest.refusal()
    guest = guests.start(
        launcher="import tokenizers as t; t.__version__ = '1.0.0'; troupe.launch()"
    )
    assert "'tokenizers<1'" in guest.refusal()


def test_a_plain_job_imports_no_large_library(guests):
    guest = guests.scoring_with("""
        import sys
        def reward(completion, reference):
            return len({"torch", "datasets", "transformers", "pyarrow"} & sys.modules.keys())
    """)
    assert guest.rewards(["1"]) == [0]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_guest_that_dies_or_falls_silent_is_started_again(guests, blow):
    guest = guests.start({"faults.heartbeat_timeout_seconds": 0.4})
    assert guest.rewards(["0"]) == [1]
    before = guest.descendants()
    before[0].send_signal(blow)
    assert guest.rewards(["0", "1"]) == [1, 0]
    wait_until(lambda: all(is_gone(each.pid) for each in before), "the old processes to end")


def test_a_guest_that_dies_twice_fails_the_call(guests):
    guest = guests.start(launcher="import os; print('ran'); os.kill(os.getpid(), 9)")
    with pytest.raises(Refused, match="UNAVAILABLE: twice in a row: .* killed by SIGKILL"):
        guest.inspect()
    assert guest.log.read_text().count("ran\n") == 2


def test_a_guest_that_comes_back_with_other_prompts_is_refused(guests):
    script = "import os; troupe.launch(dataset=[{'prompt': str(os.getpid()), 'answer': 1}])"
    guest = guests.start(launcher=script)
    guest.inspect()
    guest.descendants()[0].kill()
    with pytest.raises(Refused, match="prompts were different"):
        guest.score(["1"])


def test_a_launcher_that_hangs_meets_the_deadline_and_the_pulse_beats_until_then(guests):
    guest = guests.start({"python.startup_timeout_seconds": 0.5}, "import time; time.sleep(600)")
    with pytest.raises(Refused, match="DEADLINE_EXCEEDED.*python.startup_timeout_seconds"):
        guest.inspect()
    assert guest.beats > 0
    assert not guest.descendants()


def test_a_slow_reward_is_not_taken_for_silence(guests):
    guest = guests.scoring_with(
        "import os, time\ndef reward(c, r): time.sleep(1.5); return os.getppid()",
        {"faults.heartbeat_timeout_seconds": 0.4},
    )
    guest.inspect()
    first = guest.descendants()[0].pid
    assert guest.rewards(["1"]) == [first]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGUSR1], ids=["killed", "cancelled"])
def test_nothing_outlives_the_caller_or_a_cancelled_call(guests, blow):
    guest = guests.scoring_with(SPAWN_AND_HANG, {"reward.timeout_seconds": 600})
    guest.ask_scores(["9"])
    wait_until((guests.folder / "hanging").exists, "the reward to hang")
    processes = guest.descendants()
    assert len(processes) == 4
    guest.process.send_signal(blow)
    wait_until(lambda: all(is_gone(each.pid) for each in processes), "the processes to end")
    if blow == signal.SIGUSR1:
        with pytest.raises(Refused, match="CANCELLED"):
            guest.receive()
        assert guest.rewards(["1"]) == [1]


def test_a_package_manager_does_not_outlive_the_caller(guests):
    manager = guests.write("bin/micromamba", "#!/bin/sh\ntouch solving\nexec sleep 600\n")
    os.chmod(manager, 0o755)
    variables = {
        "TROUPE_PYTHON": str(ROOT / "tools/setup/python"),
        "TROUPE_CACHE_DIR": str(guests.folder / "cache"),
        "PATH": f"{guests.folder}/bin:{os.environ['PATH']}",
    }
    guest = guests.start(variables=variables)
    guest.send("inspect")
    wait_until((guests.folder / "solving").exists, "the package manager to start")
    processes = [each.pid for each in guest.descendants()]
    assert processes
    guest.process.terminate()
    wait_until(lambda: all(map(is_gone, processes)), "the processes to end")


def test_calls_larger_than_a_sockets_buffer_arrive_whole(guests):
    guest = guests.scoring_with("def reward(c, r): return len(c)")
    texts = ["1234567890" * 100 + "1" * n for n in range(400)]
    grades = guest.score([ids(text) for text in texts])
    assert [(each["completion"], each["reward"]) for each in grades] == [(t, len(t)) for t in texts]


def test_an_index_out_of_range_is_an_error(guests):
    with pytest.raises(Refused, match="INTERNAL.*no prompt -1"):
        guests.start().score(["1"], [-1])
