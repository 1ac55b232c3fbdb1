"""Signing keys rotate and are revoked on two pods, and runners learn of it."""

import json
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gatepost.daemon.runner.enrolment import load_trust
from gatepost.protocol.errors import Refusal
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.keeping import (
    Confirm,
    ListKeys,
    ListSuspended,
    MakeBackup,
    RevokeKey,
    RotateKey,
)
from tests.support.stack import wait_until


def trusted(device):
    return {key.id: key for key in load_trust(device.home).keys}


def current(host):
    return host.ask("hub", ListKeys())[0]["id"]


def test_rotations_under_load_fail_no_call_and_drop_no_link(cluster):
    token, done, outcomes = cluster.stack.token(), threading.Event(), []
    link = cluster.sql("SELECT link FROM devices")

    def load(host):
        agent = cluster.agent(host, token)
        while not done.is_set():
            outcomes.append(agent.call("fx__echo").state)

    def served(more):
        goal = len(outcomes) + more
        wait_until(lambda: len(outcomes) >= goal)

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(load, host) for host in (cluster.near, cluster.far) * 4]
        try:
            for host in (cluster.near, cluster.far) * 2:
                served(30)
                old, new = current(host), host.ask("hub", RotateKey())["id"]
                assert current(cluster.near) == current(cluster.far) == new
                assert trusted(cluster.device)[new].not_after is None and trusted(cluster.device)[old].not_after
            served(30)
            cluster.far.ask("hub", RevokeKey(old))  # Calls go on, so it is the new key that signs them.
            served(30)
        finally:
            done.set()
    assert [caller.exception() for caller in callers] == [None] * 8
    assert Counter(outcomes).keys() == {"succeeded"}
    assert cluster.sql("SELECT link FROM devices") == link


def test_rotations_at_both_pods_at_once_make_one_chain(cluster):
    with ThreadPoolExecutor(4) as pool:
        made = set(pool.map(lambda host: host.ask("hub", RotateKey())["id"], (cluster.near, cluster.far) * 2))
    assert made == {key["id"] for key in cluster.near.ask("hub", ListKeys())[:4]} and len(made) == 4
    assert made <= trusted(cluster.device).keys()


def test_revoking_the_current_key_replaces_it_and_the_runner_knows_on_return(cluster):
    old, seed = current(cluster.far), json.loads((cluster.keys / "keys.json").read_text())["seed"]
    assert cluster.far.cli("key", "revoke", old)["state"] == "revoked"
    assert trusted(cluster.device)[old].revoked
    assert [key["state"] for key in cluster.near.cli("key", "list")][:3] == ["current", "revoked", "retiring"]
    assert seed not in (cluster.keys / "keys.json").read_text()
    assert cluster.agent(cluster.far).call("fx__echo").state == "succeeded"


def test_a_runner_that_was_away_follows_every_rotation_and_revocation(cluster):
    cluster.device.runner.stop()
    known, before = current(cluster.near), load_trust(cluster.device.home)
    for _ in range(10):  # More than one fetch gives.
        cluster.near.ask("hub", RotateKey())
    cluster.near.ask("hub", RevokeKey(known))
    cluster.device.runner.start()
    cluster.device.wait_connected()
    after = load_trust(cluster.device.home)
    assert trusted(cluster.device)[known].revoked and after.keys[-1].id == current(cluster.far)
    assert (after.channel, after.hub, after.link) == (before.channel, before.hub, before.link)
    assert cluster.agent(cluster.far).call("fx__echo").state == "succeeded"


def test_a_rotation_ends_unused_pairing_codes_and_new_ones_work(cluster, machines):
    code = cluster.stack.ask(Pair(True))["code"]
    cluster.far.ask("hub", RotateKey())
    machine = machines()
    assert machine.cli("enroll", code, "--name", "late", status=1)["code"] == "pairing_invalid"
    machine.cli("enroll", cluster.stack.ask(Pair(True))["code"], "--name", "late")


@pytest.mark.parametrize("asked", [ListKeys(), RotateKey(), RevokeKey("a"), MakeBackup(), ListSuspended(), Confirm()])
def test_a_device_cannot_touch_keys_or_backups(cluster, asked):
    with pytest.raises(Refusal, match="not_permitted"):
        cluster.device.ask("runner", asked)


def test_an_unknown_key_is_named_and_changes_nothing(cluster):
    before = (cluster.keys / "keys.json").read_bytes()
    with pytest.raises(Refusal, match="There is no key nope"):
        cluster.near.ask("hub", RevokeKey("nope"))
    assert (cluster.keys / "keys.json").read_bytes() == before


def test_a_hub_that_does_not_belong_is_refused_and_disturbs_nothing(cluster, machines):
    link, stale = cluster.sql("SELECT link FROM devices ORDER BY name"), machines().folder / "copy"
    shutil.copytree(cluster.keys, stale)
    cluster.near.ask("hub", RotateKey())
    strangers = {
        "this one has no Redis": {"GATEPOST_REDIS": ""},
        "other keys than those in /": {"GATEPOST_KEYS": ""},
        f"other keys than those in {stale}": {"GATEPOST_KEYS": str(stale)},
        "cannot share the embedded database": {"GATEPOST_DATABASE": ""},
    }
    hosts = [machines(env=cluster.env | env) for env in strangers.values()]
    with ThreadPoolExecutor(4) as pool:
        refusals = list(pool.map(lambda host: host.cli("hub", "--port", "0", status=1), hosts))
    for cause, refusal in zip(strangers, refusals, strict=True):
        assert cause in refusal["message"]
    assert cluster.sql("SELECT link FROM devices ORDER BY name") == link
