"""What the osmo engine is given, with the stand-in and with OSMO's own service alike."""

from tests.targets.drafts import draft
from tests.targets.verbs import ODD_NAME
from troupe._targets.job import FOLDER, KEY_FILE, Job
from troupe._targets.notes import Notes
from troupe._targets.osmo.engine import Osmo

KEY = '{"token": "the-job-s-key",\n "certificate": "x"}'
ODD_TEXT = ODD_NAME + " {{output}} {# ${#a[@]} $(HOME) $$\n\\1\ndefault-values:\n"
ID = "job-1a2b3c"


def engine_in(run, name=ID, *, nodes=2, gpus=0, **values):
    """As a new process finds it."""
    (run / FOLDER).mkdir(parents=True, exist_ok=True)
    (run / KEY_FILE).write_text(KEY)
    values = {"target": "osmo", "image": "registry.example.com/troupe:1"} | values
    job = Job.parse(draft(run, values, nodes=nodes, gpus=gpus) | {"id": name})
    return Osmo(job, Notes(run / FOLDER / "notes.json"))


# Every status of a workflow, and every one of a task.
STANDINGS = [
    ("PENDING", "", "queued", "workflow w-1 is PENDING"),
    ("PENDING", "SUBMITTING SUBMITTING", "queued", "node-0 is SUBMITTING"),
    ("PENDING", "PROCESSING PROCESSING", "queued", "node-0 is PROCESSING"),
    ("WAITING", "WAITING WAITING", "queued", "node-0 is WAITING"),
    ("RUNNING", "RUNNING INITIALIZING", "queued", "node-1 is INITIALIZING"),
    ("RUNNING", "RESCHEDULED:3006 RUNNING", "queued", "node-0 is RESCHEDULED"),
    ("RUNNING", "SCHEDULING::1 RUNNING", "queued", "node-0 is SCHEDULING, on retry 1"),
    ("RUNNING", "RUNNING SCHEDULING::2", "running", "node-1 is SCHEDULING, on retry 2"),
    ("RUNNING", "RUNNING RUNNING", "running", ""),
    ("RUNNING", "RUNNING COMPLETED:0", "running", ""),
    ("RUNNING", "RUNNING FAILED:2", "over", "node-1 exited with status 2"),
    ("RUNNING", "RUNNING FAILED:75", "lost", "node-1 exited with status 75"),
    ("RUNNING", "RUNNING FAILED_EVICTED:3004", "lost", "node-1 was evicted"),
    ("RUNNING", "RUNNING FAILED_IMAGE_PULL:302", "over", "node-1 could not pull"),
    ("RUNNING", "FAILED_PREEMPTED:3006 RUNNING", "lost", "node-0 was pre-empted"),
    ("COMPLETED", "COMPLETED:0 COMPLETED", "over", "workflow w-1 has ended"),
    ("FAILED", "FAILED:1 FAILED", "over", "node-0 exited with status 1"),
    ("FAILED", "FAILED:255 FAILED", "lost", "node-0 exited with status 255"),
    ("FAILED", "FAILED_BACKEND_ERROR:3001 FAILED", "lost", "node-0 was lost"),
    ("FAILED", "FAILED_IMAGE_PULL:302 FAILED", "over", "node-0 could not pull"),
    ("FAILED", "FAILED_UPSTREAM", "over", "node-0 ended as FAILED_UPSTREAM"),
    ("FAILED_PREEMPTED", "FAILED:1 FAILED_PREEMPTED:3006", "lost", "node-1 was pre-empted"),
    ("FAILED_EVICTED", "FAILED_EVICTED:3004", "lost", "node-0 was evicted"),
    ("FAILED_SERVER_ERROR", "FAILED_SERVER_ERROR", "lost", "node-0 was lost"),
    ("FAILED_BACKEND_ERROR", "FAILED", "lost", "workflow w-1 was lost"),
    ("FAILED_START_ERROR", "FAILED_START_ERROR:3003", "lost", "node-0 could not be started"),
    ("FAILED_START_TIMEOUT", "FAILED_START_TIMEOUT:3005", "lost", "node-0 took too long"),
    ("FAILED_IMAGE_PULL", "FAILED_IMAGE_PULL", "over", "workflow w-1 could not pull"),
    ("FAILED_CANCELED", "FAILED_CANCELED FAILED_EVICTED", "over", "workflow w-1 was cancelled"),
    ("FAILED_SUBMISSION", "", "over", "workflow w-1 was refused"),
    ("FAILED_EXEC_TIMEOUT", "FAILED_EXEC_TIMEOUT", "over", "workflow w-1 ran past"),
    ("FAILED_QUEUE_TIMEOUT", "FAILED_QUEUE_TIMEOUT", "over", "workflow w-1 waited too long"),
    ("FAILED_IN_A_NEW_WAY", "FAILED", "over", "workflow w-1 ended as FAILED_IN_A_NEW_WAY"),
]
