"""What is checked, said and asked before any money is spent."""

import os
import shutil
import sys

from troupe._errors import InputError
from troupe._targets import kit
from troupe._targets.clore import budget, market
from troupe._targets.clore.api import Api
from troupe._targets.clore.options import Options
from troupe._targets.engine import RefusedError
from troupe._targets.job import Job
from troupe._targets.programs import say


def check_plan(job: Job, options: Options) -> None:
    if job.nodes > 1:
        raise InputError(
            f"the job needs {job.nodes} nodes, and clore rents one server; raise gpus_per_node or "
            "cpus_per_node, add --colocate, or ask for fewer replicas"
        )
    key = os.environ.get(options.api_key_variable, "").strip()
    given = {name: os.environ.get(name, "") for name in job.settings.secrets}
    for name, value in (given | job.settings.variables).items():
        if name == options.api_key_variable or (key and key in value):
            raise InputError(
                f"{name} would give the server's owner your Clore.ai key, and so your wallet; drop "
                "it from `secrets` and `variables`"
            )


def check_home(job: Job) -> None:
    if lacking := [name for name in ("ssh", "ssh-keygen") if not shutil.which(name)]:
        raise InputError(f"clore needs OpenSSH's {lacking[0]}, which is not on PATH; install it")
    if job.settings.image:
        return
    if "python" in job.needs and not job.settings.python:
        raise InputError(
            "the job needs Python, which is not copied to the server; name an image of Troupe with "
            "--image, or a `base_image` and the `python` in it"
        )
    pieces = kit.gather(job.programs, job.needs)
    if job.gpus and not kit.has_cuda(pieces):
        say(
            "warning: the server gets this host's Troupe, which has no CUDA, so its GPUs would "
            "stand idle; name a CUDA image of Troupe with --image"
        )


def quote(api: Api, job: Job, options: Options, runs: int) -> None:
    """Says what would be rented, and the most that it can cost."""
    balance = api.balance()
    offers, why = market.choose(api.servers(), job, options)
    if not offers:
        raise InputError(f"Clore.ai has no server for the job: {why}")
    free = [offer for offer in offers if not offer.server.rented]
    offer = (free or offers)[0]
    least = budget.least_for(offer, options)
    if options.max_cost < least:
        raise InputError(
            f"--max-cost ${options.max_cost:g} leaves no time to train on {offer}; give at least "
            f"${least + 0.005:.2f}"
        )
    wallet = balance * offer.server.dollars
    if wallet < least:
        raise InputError(
            f"your {options.currency} wallet at Clore.ai holds ${wallet:.2f}; add to it, or name "
            "another in `currency`"
        )
    holders = api.account.holders()
    for order in api.open_orders()[0][:20]:
        owner = f", for {holders[order.server]}" if order.server in holders else ""
        say(f"note: the account already pays for order {order.id} on server {order.server}{owner}")
    total = options.max_cost * runs
    say(
        f"The cheapest {'free one' if free else 'one that will do, once it is free,'} at Clore.ai "
        f"is {offer}.\n"
        f"This may spend up to ${total:.2f}"
        f"{f' ({runs} runs of ${options.max_cost:.2f} each)' if runs > 1 else ''}, at up to "
        f"${options.max_price:g} an hour for a server.\n"
        f"Only this host ends an order. If it goes down, the rent runs on against the "
        f"${wallet:.2f} in your wallet."
    )
    if offer.server.gpus and not job.gpus:
        say("warning: the job uses none of the server's GPUs; to use them, give --ngpu-per-node")
    if wallet < total:
        say("warning: the wallet may run out first, and that ends an order with no checkpoint")
    if job.settings.secrets:
        say(f"warning: the server's owner can read {', '.join(job.settings.secrets)}")


def ask() -> None:
    if sys.stdin is None or not sys.stdin.isatty():
        raise InputError("clore spends money, and there is no terminal to ask at; add --yes")
    print("Rent it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise RefusedError("nothing was rented")
