"""The dashboard of a job that trains the tiny transformer."""

from tests.e2e.browser import chromium
from tests.e2e.dashboard import Page
from tests.language.tiny_jobs import SMALL, TINY, samples

SLOW_REWARD = """
import time

def slow(completion, answer, prompt):
    time.sleep(0.05)
    return float(len(completion))
"""


def test_the_page_shows_completions_and_blames_a_slow_reward(bench):
    (bench.folder / "rewards.py").write_text(SLOW_REWARD)
    settings = {"reward.functions": '["rewards.py:slow"]', "reward.workers": 1}
    settings |= {"train.total_iterations": 1000, "samples.every_iterations": 1000}
    job = bench.start(SMALL | settings, config=TINY, rollouts=1)
    job.wait_for_steps(3 * 16)
    with chromium(bench.folder) as browser:
        browser.open(Page(job).link)
        browser.wait_for_text("verdict", "raise reward.workers")
        assert browser.curve("Reward terms")["y"]
        shown = browser.value(
            "[...byId('samples').querySelectorAll('td pre')].map(e => e.textContent)"
        )
        assert shown == [sample["completion"] for sample in samples(job, "iteration_1")]
    job.stop()
    assert "raise reward.workers" in job.output()
