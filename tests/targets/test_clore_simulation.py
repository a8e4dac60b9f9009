"""The clore engine under random faults of every kind at once, on a fake clock."""

import random
import sys

import pytest

from tests.targets import clore_server as api
from tests.targets.clore_server import KEY, Late, listing
from tests.targets.clore_world import Killed, World
from troupe._targets.engine import Phase, Standing
from troupe._targets.tender import AbandonedError

FAULTS = [
    api.LOST_REQUEST,
    api.LOST_REPLY,
    api.FAILS_AFTER_ACTING,
    api.BLOCKED,
    api.BAD_GATEWAY,
    api.DATABASE_ERROR,
    api.TOO_MANY,
]


def simulate(world, seed):
    dice, clore = random.Random(seed), world.clore
    values = {"spot": dice.random() < 0.5, "max_cost": dice.uniform(0.3, 1.2), "retries": 5}
    values |= {"currency": dice.choice(list(api.RATES)), "max_price": 1.2}
    world.work = dice.uniform(100, 2500)
    clore.mapping_seconds, clore.boot_seconds = dice.choice([0, 30, 120]), dice.uniform(0, 200)
    clore.dead = {server for server in clore.servers if dice.random() < 0.15}
    rate = dice.choice([0, 0.05, 0.2])
    blind = False  # Home was away, or could not cancel, so nothing could hold the cost.
    ended = False  # By its user, or by a failure of its own.

    def chance(endpoint):
        if endpoint == "create_order" and dice.random() < 0.4:
            return dice.choice([*FAULTS, Late(dice.uniform(1, 80))])
        return dice.choice(FAULTS) if dice.random() < rate else None

    def on_request(endpoint):
        assert len(clore.open_orders()) <= 1
        if endpoint == "create_order":
            assert clore.is_clear()
            if dice.random() < 0.15:
                free = [each for each in clore.servers if dice.random() < 0.3][:1]
                for server in free:
                    clore.add_foreign(server, image="troupe:cuda")
        if endpoint in ("create_order", "cancel_order") and dice.random() < 0.15:
            world.after(dice.uniform(0, 4), world.kill)

    def strike():
        nonlocal blind, ended
        kind = dice.choice(["outbid", "outbid", "silent", "cut off", "kill", "stop", "fail"])
        ended |= kind in ("stop", "fail")
        for order in clore.open_orders():
            if kind == "outbid" and order.spot:
                clore.outbid(order, stays=dice.random() < 0.5)
            elif kind == "silent" and order.machine:
                order.machine.stop()
            elif kind == "fail" and order.machine:
                order.machine.verdict = Standing(Phase.OVER, "the node ended with status 1")
        if kind == "cut off":
            blind = True
            world.cut_off(dice.uniform(10, 900))
        elif kind in ("kill", "stop"):
            getattr(world, kind)()

    clore.chance, clore.on_request = chance, on_request
    for _ in range(dice.randrange(5)):
        world.after(dice.uniform(0, 1500), strike)
    cancels = False
    while True:
        try:
            state = world.tend(cancels=cancels, **values)
            break
        except (Killed, AbandonedError) as error:
            assert blind or isinstance(error, Killed)
            cancels = dice.random() < 0.3
            ended |= cancels
            if dice.random() < 0.3:
                blind = True
                world.sleep(dice.uniform(0, 3000))
    assert state["phase"] == "ended"
    assert "Error" not in state["error"]
    spent = values["max_cost"] - state["facts"]["cost_in_dollars"] < 0.3
    gave_up = "5 retries" in state["error"] or "5 orders" in state["error"]
    assert state.get("collected") or ended or blind or spent or gave_up
    assert clore.is_clear()
    assert not any(order.foreign and order.end for order in clore.orders)
    assert blind or clore.charged() <= values["max_cost"]
    assert state["facts"]["cost_in_dollars"] >= clore.charged() - 0.02 * len(clore.orders)
    assert KEY not in "".join(path.read_text() for path in world.folder.rglob("*.json"))
    return state


@pytest.mark.parametrize(
    "seeds", [range(10), pytest.param(range(10, 300), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_no_faults_leave_an_order_open_or_overspend(tmp_path, seeds):
    collected = 0
    for seed in seeds:
        with pytest.MonkeyPatch.context() as monkeypatch:
            print("seed", seed, file=sys.stderr)
            servers = [listing(id, 10 + id) for id in range(1, 9)]
            state = simulate(World(tmp_path / str(seed), monkeypatch, servers), seed)
            collected += bool(state.get("collected"))
    assert collected >= len(seeds) / 5
