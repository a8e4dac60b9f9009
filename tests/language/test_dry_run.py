"""What --dry-run says of a language model's memory and layout. None of it needs Python."""

import http.server
import json
import threading

import pytest

from tests.e2e.jobs import set_flags
from tests.language.dispatching import NO_PYTHON, dispatch, program

QWEN3_32B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 5120,
    "intermediate_size": 25600,
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
PARAMETERS = 32_762_123_264
LARGE = {"model.name_or_path": "org/large", "model.precision": "bfloat16"}
CLUSTER = ["--ngpu-per-node", 8]
TOKEN = "hf_not_a_real_token"


@pytest.fixture
def dry_run(bench):
    """With an empty cache, no hub and no GPU, unless the test supplies them."""
    bare = NO_PYTHON | program(bench.folder, "nvidia-smi", "exit 9")
    bare |= {"HF_HUB_CACHE": str(bench.folder / "hub"), "HF_HUB_OFFLINE": "1"}

    def call(settings, *flags, **variables):
        return dispatch(bench, LARGE | settings, "--dry-run", *flags, variables=bare | variables)

    return call


@pytest.fixture
def cached(bench):
    repository = bench.folder / "hub/models--org--large"
    (repository / "snapshots/abc").mkdir(parents=True)
    (repository / "snapshots/abc/config.json").write_text(json.dumps(QWEN3_32B))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")


def memory_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["memory"]


def test_a_job_that_will_not_fit_is_given_sizes_that_do(dry_run, cached):
    result = dry_run({"rollout.parallelism.tp_size": 2}, *CLUSTER, "--json")
    memory = memory_of(result)
    assert (memory["parameters"], memory["fits"]) == (PARAMETERS, False)
    assert memory["policy"]["parts"]["optimizer"] == 8 * PARAMETERS
    [warning] = memory["warnings"]
    assert f"warning: {warning}" in result.stderr and "80.0 GiB (assumed" in warning
    sizes = warning.partition("it would fit with ")[2].partition(";")[0].split()
    result = dry_run({"rollout.parallelism.tp_size": 2}, *CLUSTER, *sizes)
    assert "will not fit" not in result.stderr
    assert "key value cache" in result.stdout and "#SBATCH --mem=0M" in result.stdout


def test_a_gpus_size_is_given_or_detected_or_assumed(bench, dry_run, cached):
    def size(*flags):
        memory = memory_of(dry_run({}, *CLUSTER, "--json", *flags))
        return memory["gpu_bytes"] / 2**30, memory["gpu_bytes_source"]

    assert size() == (80, "assumed")
    program(bench.folder, "nvidia-smi", "echo 40960; echo 24576")
    assert size() == (24, "detected")
    assert size("--gpu-memory", 141) == (141, "given")
    for bad in ["0", "nan", "80GB"]:
        result = dry_run({}, "--gpu-memory", bad)
        assert (result.returncode, "--gpu-memory" in result.stderr) == (2, True)


def test_a_local_job_is_held_to_this_hosts_memory(dry_run, cached):
    result = dry_run({"train.max_lag": 64, "rollout.parallelism.n_init_replicas": 64})
    assert (result.returncode, "will not fit a host's memory" in result.stderr) == (0, True)


def test_slurm_is_asked_for_the_host_memory_of_a_nodes_ranks(dry_run, cached):
    settings = {"policy.parallelism.tp_size": 4, "rollout.parallelism.tp_size": 2}
    memory = memory_of(dry_run(settings, *CLUSTER, "--json"))
    needed = 4 * memory["policy"]["host_bytes"] + 2 * memory["rollout"]["host_bytes"]
    script = dry_run(settings, *CLUSTER).stdout
    assert 0 < int(script.partition("--mem=")[2].partition("M")[0]) - needed / 2**20 < 1000
    assert "--cpus-per-task=6" in script


@pytest.mark.parametrize("flags", [["--dry-run"], ["--dry-run", *CLUSTER], ["--container", "c"]])
def test_a_size_that_does_not_divide_a_cached_model_is_refused(bench, cached, flags):
    variables = {"HF_HUB_CACHE": str(bench.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    settings = LARGE | {"rollout.parallelism.tp_size": 3}
    result = dispatch(bench, settings, *flags, variables=variables | NO_PYTHON)
    assert result.returncode == 2
    assert "rollout.parallelism.tp_size: the model's 64 attention heads" in result.stderr
    assert "use one of 1, 2, 4, 8, 16, 32, 64" in result.stderr
    assert not (bench.folder / "outputs").exists()


def test_only_the_config_is_downloaded_and_a_model_that_cannot_be_had_is_a_note(bench, dry_run):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            self.send_response(200 if self.path.startswith("/org/large/") else 404)
            self.end_headers()
            self.wfile.write(json.dumps(QWEN3_32B).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        online = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}/", "HF_TOKEN": TOKEN}
        online |= {"HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        found = dry_run({"model.revision": "refs/pr/1"}, "--json", **online)
        missing = dry_run({"model.name_or_path": "org/other"}, "--json", **online)
        offline = dry_run({}, "--json", **online | {"HF_HUB_OFFLINE": "1"})
        hub.shutdown()
    assert memory_of(found)["parameters"] == PARAMETERS
    assert requests == [
        ("/org/large/resolve/refs%2Fpr%2F1/config.json", f"Bearer {TOKEN}"),
        ("/org/other/resolve/main/config.json", f"Bearer {TOKEN}"),
    ]
    for result, cause in [(missing, "404"), (offline, "HF_HUB_OFFLINE")]:
        assert memory_of(result) is None
        assert "memory is not estimated" in result.stderr and cause in result.stderr
    assert not (bench.folder / "hub").exists()


def test_ranks_that_would_get_no_prompt_are_warned_of(dry_run):
    sizes = {"policy.parallelism.dp_shard_size": 2, "algorithm.prompts_per_batch": 3}
    assert "no prompt" not in dry_run(sizes).stderr
    result = dry_run(sizes, *set_flags({"policy.parallelism.n_init_replicas": 2}))
    assert "leaves 1 of the 4 shards of the learners with no prompt" in result.stderr
