"""What the clore engine orders, cancels and spends, on a fake clock."""

import contextlib
import errno
import io
import json
import os
import sys

import pytest

from tests.targets import clore_server as api
from tests.targets.clore_server import KEY, Late, listing
from tests.targets.clore_world import SSH_ERRORS, Killed, World
from troupe._errors import InputError
from troupe._targets import notes
from troupe._targets.clore.listings import Order
from troupe._targets.engine import Phase, RefusedError, Standing
from troupe._targets.tender import AbandonedError


@pytest.fixture
def make_world(tmp_path, monkeypatch):
    return lambda *servers: World(tmp_path, monkeypatch, servers)


@pytest.fixture
def world(make_world):
    world = make_world()
    world.work = 700
    return world


def servers_of(world):
    return [order.server for order in world.clore.orders if not order.foreign]


def check_end(world, state, error=""):
    assert state["phase"] == "ended"
    assert error in state["error"] if error else not state["error"]
    assert world.clore.is_clear()


def poll_until(world, engine, phase):
    for _ in range(200):
        if (standing := engine.poll()).phase == phase:
            return standing
        world.sleep(5)
    pytest.fail(f"it is still {standing}")


# The choice of a server.


def test_the_cheapest_server_that_meets_every_limit_is_rented(make_world):
    world = make_world(
        listing(1, 1, gpus=2, rented=True),
        listing(2, 1, gpus=1),
        listing(3, 1, gpus=2, model="RTX 3090"),
        listing(4, 1, gpus=2, specs={"gpuram": 16}),
        listing(5, 1, gpus=2, specs={"ram": 31.2}),
        listing(6, 1, gpus=2, specs={"cpus": "4/8"}),
        listing(7, 1, gpus=2, specs={"disk": "Kingston 2TB 55.1GB"}),
        listing(8, 1, gpus=2, reliability=0.97),
        listing(9, 1, gpus=2, cuda_version="12.4"),
        listing(10, 1, gpus=2, allowed_coins=["bitcoin"]),
        listing(11, 1, gpus=2, price={"on_demand": {api.DOLLAR: "NaN"}}),
        {"id": 12, "rented": False, "specs": None, "price": [], "gpu_array": 3},
        listing(13, 9, gpus=2),
        listing(14, 8, gpus=4),
        listing(15, 8.5, gpus=2),
    )
    world.work = 10
    limits = {"gpu_model": "rtx4090", "gpu_memory": "24GB", "memory": "48Gi", "disk": "100Gi"}
    check_end(world, world.tend(gpus=2, cpus_per_node=12, min_reliability=0.99, **limits))
    assert servers_of(world) == [14]


@pytest.mark.parametrize("currency", api.RATES)
@pytest.mark.parametrize(("spot", "daily", "hourly"), [(False, 9.6, 0.42), (True, 4.8, 0.2025)])
def test_a_days_price_in_any_currency_is_held_to_dollars_an_hour(
    make_world, currency, spot, daily, hourly
):
    world = make_world(listing(1, 9.6, spot=4.8))
    values = {"currency": currency, "spot": spot}
    with pytest.raises(InputError, match=r"the cheapest that will do is server 1 .* --max-price"):
        world.engine(max_price=hourly - 0.001, **values).approve(yes=True, runs=1)
    world.work = 720
    state = world.tend(max_price=hourly, **values)
    check_end(world, state)
    [order] = world.clore.orders
    assert order.request["spotprice" if spot else "required_price"] == daily / api.RATES[currency]
    assert order.dollars == pytest.approx(hourly * 14 / 60 + api.CREATION_FEE, abs=hourly / 30)
    assert state["facts"]["cost_in_dollars"] == pytest.approx(order.dollars, abs=0.001)
    assert world.clore.turned_away == 0


@pytest.mark.parametrize(("max_price", "bid"), [(1, 3.6), (0.135, 3.2)])
def test_a_bid_is_raised_only_as_far_as_the_price_limit(world, max_price, bid):
    world.work = 10
    check_end(world, world.tend(spot=True, bid_factor=1.5, max_price=max_price))
    assert [order.price for order in world.clore.orders] == [pytest.approx(bid)]


def test_it_waits_for_a_free_server_and_pays_nothing_meanwhile(make_world):
    world = make_world(listing(1, rented=True), listing(2, 100))
    world.engine().approve(yes=True, runs=1)
    state = world.tend("first", queue_timeout="10m")
    check_end(world, state, "did not start within 600 s (no server that will do is free)")
    assert not world.clore.orders
    world.work = 10
    world.after(300, lambda: world.clore.servers[1].update(rented=False))
    check_end(world, world.tend("second"))
    assert servers_of(world) == [1]


def test_a_server_that_was_just_taken_is_passed_over(world):
    def take(endpoint):
        world.clore.servers[1]["rented"] |= endpoint == "create_order"

    world.clore.on_request = take
    check_end(world, world.tend())
    assert servers_of(world) == [2]
    assert world.clore.turned_away == 0


def test_an_order_as_the_sdk_has_it_is_read_too():
    fields = {"id": 7, "renting_server": 3, "type": "spot", "pub_cluster": "n1.example.com"}
    order = Order.parse(fields | {"tcp_ports": {"22": 1400, "20001": 1401}})
    assert (order.server, order.spot, order.host) == (3, True, "n1.example.com")
    assert order.ports == {22: 1400, 20001: 1401}


# Asking first.


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("answer", ["y\n", " YES\r\n", "\n", "no\n", ""])
def test_it_says_the_total_and_asks(world, monkeypatch, capsys, answer):
    other = world.clore.add_foreign(3)
    monkeypatch.setattr(sys, "stdin", Terminal(answer))
    refusal = pytest.raises(RefusedError, match="nothing was rented")
    with contextlib.nullcontext() if "y" in answer.lower() else refusal:
        world.engine(max_cost=4).approve(yes=False, runs=3)
    said = capsys.readouterr().err
    assert "server 1 (1x NVIDIA GeForce RTX 4090), on demand at $0.210 an hour" in said
    assert "up to $12.00 (3 runs of $4.00 each)" in said
    assert "$50.00 in your wallet" in said
    assert f"already pays for order {other.id}" in said
    assert not servers_of(world)


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({}, "no terminal to ask at; add --yes"),
        ({"max_cost": 0.1}, r"leaves no time to train .* give at least \$0.15"),
        ({"max_cost": 0}, "max_cost: give a number of dollars, above 0"),
        ({"min_reliability": 99}, "min_reliability: give a number from 0 to 1"),
        ({"gpu_model": "H100"}, r"has 'H100' \(gpu_model\); ask for less"),
        ({"nodes": 2}, "clore rents one server"),
        ({"secrets": ["CLORE_API_KEY"]}, "would give the server's owner your Clore.ai key"),
        ({"variables": {"NOTE": f"a {KEY}"}}, "NOTE would give the server's owner"),
        ({"api_key_variable": "CLORE_OTHER"}, r"needs your API key in \$CLORE_OTHER"),
        ({"api_key_variable": "CLORE_WRONG"}, r"does not know the key in \$CLORE_WRONG"),
        ({"api_key_variable": KEY}, "give a variable's name"),
        ({"api_url": "http://clore.invalid/v1"}, "api_url: write it as https"),
        ({"api_url": f"https://me:{KEY}@clore.invalid/v1"}, "api_url: write it as https"),
    ],
)
def test_what_cannot_work_is_refused_before_any_order(world, monkeypatch, values, error):
    monkeypatch.setenv("CLORE_WRONG", "wrong")
    monkeypatch.setattr(sys, "stdin", io.StringIO("yes\n"))
    with pytest.raises(InputError, match=error) as caught:
        world.engine(**values).approve(yes=False, runs=1)
    assert KEY not in str(caught.value)
    assert not world.clore.orders


@pytest.mark.parametrize("gpus", [0, 1])
def test_gpus_that_would_be_paid_for_and_not_used_are_named(world, capsys, gpus):
    world.engine(gpus=gpus, gpu_model="4090").approve(yes=True, runs=1)
    assert ("uses none of the server's GPUs" in capsys.readouterr().err) == (gpus == 0)


def test_an_empty_wallet_is_named(world):
    world.clore.wallet = 0
    with pytest.raises(InputError, match=r"wallet at Clore.ai holds \$0.00; add to it"):
        world.engine().approve(yes=True, runs=1)
    world.clore.wallet = 0.02
    check_end(world, world.tend(), "not_enough_balance); add to your USD-Blockchain wallet")


# Replies that are lost.


@pytest.mark.parametrize("fault", [api.LOST_REPLY, api.FAILS_AFTER_ACTING, Late(80)], ids=str)
@pytest.mark.parametrize("mapping_seconds", [0, 200])
def test_an_order_whose_reply_was_lost_is_found_and_used(world, fault, mapping_seconds):
    world.clore.faults["create_order"], world.clore.mapping_seconds = [fault], mapping_seconds
    check_end(world, world.tend())
    assert [each for each, _ in world.clore.requests].count("create_order") == 1
    assert servers_of(world) == [1]


@pytest.mark.parametrize("fault", [api.LOST_REQUEST, api.BLOCKED, api.DATABASE_ERROR], ids=str)
def test_an_order_that_never_came_is_placed_elsewhere(world, fault):
    world.clore.faults["create_order"] = [fault]
    check_end(world, world.tend())
    assert servers_of(world) == [2]


def test_an_order_that_comes_after_it_was_given_up_is_cancelled(world):
    world.clore.faults["create_order"] = [Late(300)]
    state = world.tend()
    check_end(world, state)
    assert servers_of(world) == [2, 1]
    assert world.clore.orders[1].dollars < 0.01
    assert state["facts"]["cost_in_dollars"] >= round(world.clore.charged(), 3)


@pytest.mark.parametrize(
    ("fault", "mapping_seconds"), [(Late(80), 0), (Late(80), 600), (None, 10**6)], ids=str
)
def test_ctrl_c_ends_an_order_that_is_on_its_way(world, fault, mapping_seconds):
    world.clore.faults["create_order"], world.clore.mapping_seconds = [fault], mapping_seconds
    world.after(10, world.stop)
    check_end(world, world.tend())
    assert [order.end for order in world.clore.orders] == ["cancelled"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (api.DATABASE_ERROR, "nothing came of 5 orders"),
        ((200, json.dumps({"code": 6, "error": f"odd {KEY}"})), "(odd (hidden)), as it did"),
        ((200, '{"code": 2, "field": "image"}'), "refused create_order (image)"),
    ],
)
def test_orders_that_always_fail_end_the_job(make_world, fault, error):
    world = make_world(*map(listing, range(1, 9)))
    world.clore.faults["create_order"] = [fault] * 8
    check_end(world, world.tend(), error)


def test_rate_limits_and_lost_cancellations_are_outlasted(world):
    world.clore.faults = {
        "marketplace": [api.TOO_MANY, api.BAD_GATEWAY],
        "create_order": [api.TOO_MANY, (200, '{"code": 5}')],
        "cancel_order": [api.LOST_REQUEST, (200, '{"code": 0}'), api.BLOCKED, api.LOST_REPLY],
    }
    check_end(world, world.tend())
    assert servers_of(world) == [1]


@pytest.mark.parametrize("aborted", [False, True])
def test_a_cancellation_outlasts_an_outage_or_says_what_is_still_paid_for(world, aborted):
    world.after(700, lambda: world.cut_off(4 * 3600))
    if aborted:
        world.after(800, lambda: setattr(world.tender, "abort_wanted", True))
        with pytest.raises(AbandonedError, match=r"Order 501 on server 1 may still cost \$0.210"):
            world.tend()
        world.sleep(4 * 3600)
    state = world.tend(queue_timeout="10m")
    check_end(world, state, "" if aborted else "cannot reach it")
    assert state["facts"]["cost_in_dollars"] == pytest.approx(world.clore.charged(), abs=0.01)


# Other orders of the account.


@pytest.mark.parametrize("mapping_seconds", [0, 150, 10**6])
def test_a_like_order_from_elsewhere_is_never_cancelled(world, mapping_seconds):
    clore = world.clore
    clore.faults["create_order"], clore.mapping_seconds = [api.LOST_REQUEST], mapping_seconds
    ports = dict.fromkeys(["22", "30001", "30002"], "tcp")
    world.after(10, lambda: clore.add_foreign(1, image="troupe:cuda", ports=ports))
    if mapping_seconds < 10**6:
        check_end(world, world.tend())
        assert servers_of(world) == [2]
    else:
        with pytest.raises(AbandonedError, match="Order 501 on server 1 may be this job's"):
            world.tend()
    assert clore.orders[0].foreign and not clore.orders[0].end


@pytest.mark.parametrize("stopped", [False, True])
def test_an_accepted_order_is_found_though_its_marks_are_not_listed(world, stopped):
    world.clore.most_ports = 1
    if stopped:
        world.after(20, world.stop)
    check_end(world, world.tend())
    assert [order.end for order in world.clore.orders] == ["cancelled"]


def test_an_order_that_took_the_place_of_an_accepted_one_is_let_be(world):
    clore = world.clore
    clore.most_ports = 1
    world.after(20, lambda: clore.outbid(clore.orders[0]))
    world.after(20, lambda: clore.add_foreign(1, type="spot"))
    with pytest.raises(AbandonedError, match="Order 502 on server 1 may be this job's"):
        world.tend(spot=True)
    assert not clore.orders[1].end


def test_two_jobs_at_once_take_turns_and_a_server_each(world):
    engines = [world.engine(name, spot=True) for name in "ab"]
    # The second sees the first's server as free, and no order on it.
    world.clore.faults["create_order"] = [Late(60)]
    for engine in engines:
        engine.submit()
        engine.poll()
    for engine in engines:
        poll_until(world, engine, Phase.RUNNING)
    assert sorted(servers_of(world)) == [1, 2]
    assert world.clore.turned_away == 0
    engines[0].remove()
    assert [order.server for order in world.clore.open_orders()] == [2]
    assert engines[1].poll().phase == Phase.RUNNING
    engines[1].remove()
    assert world.clore.is_clear()


def test_it_waits_while_the_account_has_all_its_orders(world):
    world.clore.limit = 1
    world.clore.add_foreign(3)
    check_end(world, world.tend(queue_timeout="5m"), "has all of its 1 orders open")


# Servers that fail.


@pytest.mark.parametrize("stays", [False, True])
def test_an_outbid_job_goes_on_elsewhere(world, capsys, stays):
    world.after(400, lambda: world.clore.outbid(world.clore.orders[0], stays=stays))
    state = world.tend(spot=True)
    check_end(world, state)
    assert servers_of(world) == [1, 2]
    assert "was outbid" in capsys.readouterr().err
    assert state["facts"]["cost_in_dollars"] == pytest.approx(world.clore.charged(), abs=0.005)


@pytest.mark.parametrize(
    ("fault", "at", "said"),
    [
        ("dead", 0, "was not up within start_timeout"),
        ("refused key", 41, "does not take the order's key"),
        ("no GPU", 41, "will not do: it has 0 GPUs"),
        ("changed key", 300, "now shows another host key"),
        ("silent", 300, "has been silent for 5 minutes"),
        ("dearer", 0, "over --max-price"),
    ],
)
def test_a_bad_server_is_given_back(world, capsys, fault, at, said):
    clore = world.clore
    if fault == "dead":
        clore.dead.add(1)
    elif fault == "dearer":
        clore.surcharge = 10
        world.after(15, lambda: setattr(clore, "surcharge", 1))
    elif fault == "silent":
        world.after(at, lambda: clore.orders[0].machine.stop())
    else:
        world.after(at + 8, lambda: setattr(clore.orders[0].machine, "error", SSH_ERRORS[fault]))
    check_end(world, world.tend())
    assert said in capsys.readouterr().err
    assert [(order.server, order.end) for order in clore.orders] == [
        (1, "cancelled"),
        (2, "cancelled"),
    ]


def test_no_second_server_is_rented_for_an_image_that_will_not_do(world):
    error = SSH_ERRORS["no FFmpeg"]
    world.after(49, lambda: setattr(world.clore.orders[0].machine, "error", error))
    check_end(world, world.tend(), "the image will not do: it has no ffmpeg")
    assert servers_of(world) == [1]


def test_bad_servers_use_up_the_retries(world):
    world.clore.dead = {1, 2, 3}
    check_end(world, world.tend(retries=1, start_timeout="3m"), "it has had its 1 retries")
    assert servers_of(world) == [1, 2]


def test_a_server_is_kept_while_this_host_is_cut_off(world):
    world.work = 2000
    world.after(200, lambda: world.cut_off(1500))
    check_end(world, world.tend())
    assert servers_of(world) == [1]


def test_a_node_that_was_killed_starts_again_on_its_server(world):
    lost = Standing(Phase.LOST, "the node was killed")
    world.after(200, lambda: setattr(world.clore.orders[0].machine, "verdict", lost))
    check_end(world, world.tend())
    assert servers_of(world) == [1]


# The cost.


@pytest.mark.parametrize("trouble", ["none", "outbid", "API down", "never stops"])
def test_max_cost_holds_with_fees_and_across_orders(make_world, capsys, trouble):
    world = make_world(listing(1, spot=12), listing(2, spot=20))
    clore, world.work = world.clore, 10**6
    if trouble == "outbid":
        world.after(800, lambda: clore.outbid(clore.orders[0]))
    elif trouble == "API down":
        down = range(300, 3300)
        clore.chance = lambda _: api.BAD_GATEWAY if int(world.age) in down else None
    elif trouble == "never stops":
        world.checkpoint_seconds = 10**6
    state = world.tend(spot=True, max_cost=0.6)
    check_end(world, state)
    assert "Stopping at a checkpoint: the job has all but spent" in capsys.readouterr().err
    assert bool(state.get("collected")) == (trouble != "never stops")
    assert 0.45 < clore.charged() <= 0.6
    assert len(clore.orders) == (2 if trouble == "outbid" else 1)


def test_no_server_is_rented_for_the_last_cents(world, capsys):
    world.work = 10**6
    world.after(1500, lambda: world.clore.outbid(world.clore.orders[0]))
    check_end(world, world.tend(spot=True, max_cost=0.25))
    assert "pays for no other server" in capsys.readouterr().err
    assert servers_of(world) == [1]


# This host.


def test_the_intent_is_on_the_disk_before_the_order(world):
    def kill(endpoint):
        if endpoint == "create_order":
            [intent] = json.loads((world.folder / "run/.target/notes.json").read_text())["rentals"]
            assert (intent["server"], intent["stage"]) == (1, "sent")
            world.after(0, world.kill)

    world.clore.on_request = kill
    with pytest.raises(Killed):
        world.tend()
    assert not world.clore.is_clear()
    world.sleep(86400)
    state = world.tend(cancels=True)
    check_end(world, state)
    assert state["facts"]["cost_in_dollars"] == pytest.approx(world.clore.charged(), abs=0.01)


def test_a_look_rents_nothing_and_ends_what_is_over_its_cost(world):
    for name, killed_at, later in [("unrented", 0.5, 0), ("rented", 200, 7200)]:
        world.after(killed_at, world.kill)
        with pytest.raises(Killed):
            world.tend(name, max_cost=0.4)
        world.sleep(later)
        state = world.tend(name, looks=True, max_cost=0.4)
        assert (state["phase"], bool(state.get("collected"))) == ("ended", name == "rented")
        assert world.clore.is_clear()
    assert servers_of(world) == [1]


@pytest.mark.parametrize(("full_at", "orders"), [(0.5, []), (200, [1])])
def test_a_full_disk_orders_nothing_and_still_cancels(world, monkeypatch, full_at, orders):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill():
        monkeypatch.setattr(notes, "write_privately", full)
        monkeypatch.setattr(os, "pwrite", full)

    world.after(full_at, fill)
    with contextlib.suppress(OSError):
        world.tend()
    assert servers_of(world) == orders
    assert world.clore.is_clear()
