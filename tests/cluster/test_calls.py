"""Two pods serve each other's calls."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import Approve, ShowProposal
from gatepost.protocol.requests.tokens import RevokeToken
from tests.support.owner import reaches
from tests.support.stack import wait_until

MIB = 1024 * 1024


def approve_at(host, call):
    return host.ask("hub", Approve(call, host.ask("hub", ShowProposal(call))["digest"]))


def test_pods_that_start_together_migrate_once_and_make_one_key(cluster):
    assert len({row["applied"] for row in cluster.sql("SELECT applied FROM migrations")}) == 1
    assert [path.name for path in cluster.keys.iterdir()] == ["keys.json"]
    assert cluster.sql("SELECT count(*) AS pods, count(DISTINCT service) AS keys FROM live_pods") == [
        {"pods": 2, "keys": 1}
    ]


def test_a_read_crosses_to_the_pod_that_holds_the_link_and_is_stored_nowhere(cluster):
    result = cluster.agent(cluster.far).call("fx__echo", text="héllo", exact=10**30)
    assert (result.state, result["structuredContent"]) == ("succeeded", {"text": "héllo", "exact": 10**30})
    [row] = cluster.sql("SELECT c.link = d.link AS claimed FROM calls c, devices d WHERE c.id = %s", result.id)
    assert row["claimed"]
    assert not cluster.sql("SELECT FROM bodies WHERE call = %s", result.id)
    assert cluster.redis.command("DBSIZE") == 0


def test_a_call_on_the_same_pod_does_not_touch_redis(cluster):
    agent, before = cluster.agent(cluster.near), cluster.redis.published()
    assert agent.call("fx__echo", text="near").text == "near"
    approve_at(cluster.near, call := agent.call("fx__write", value="near").id)
    reaches(cluster.stack, call, "succeeded")
    assert cluster.redis.published() == before


def test_many_calls_at_once_each_run_once_and_get_their_own_result(cluster):
    token = cluster.stack.token()
    agents = [cluster.agent(cluster.far, token), cluster.agent(cluster.near, token)]
    with ThreadPoolExecutor(16) as pool:
        texts = list(pool.map(lambda n: agents[n % 3 == 0].call("fx__echo", text=f"many{n}").text, range(150)))
    assert texts == [f"many{n}" for n in range(150)]
    seen = [entry["arguments"].get("text", "") for entry in cluster.ledger("echo")]
    assert sorted(text for text in seen if text.startswith("many")) == sorted(texts)


@pytest.mark.parametrize(("asked", "approved"), [("far", "far"), ("far", "near"), ("near", "far")])
def test_any_pod_takes_a_write_and_any_approves_it(cluster, asked, approved):
    agent, value = cluster.agent(getattr(cluster, asked)), asked + approved
    waiting = agent.call("fx__write", value=value)
    assert waiting.state == "awaiting_approval"
    approve_at(getattr(cluster, approved), waiting.id)
    done = agent.call("fx__write", value=value)
    assert (done.id, done.state, done["structuredContent"]) == (waiting.id, "succeeded", {"wrote": value})
    assert [entry["arguments"] for entry in cluster.ledger("write")].count({"value": value}) == 1


def test_approving_at_both_pods_at_once_runs_the_write_once(cluster):
    call = cluster.agent(cluster.far).call("fx__write", value="raced").id
    request = Approve(call, cluster.stack.ask(ShowProposal(call))["digest"])
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(host.ask, "hub", request) for host in (cluster.near, cluster.far) * 2]
    assert sorted(getattr(tried.exception(), "code", "") for tried in tries) == ["", *[Code.CONFLICT] * 3]
    reaches(cluster.stack, call, "succeeded")
    assert [entry["arguments"] for entry in cluster.ledger("write")].count({"value": "raced"}) == 1


def test_a_revocation_at_one_pod_holds_at_the_other(cluster):
    agent = cluster.agent(cluster.near, cluster.stack.token("doomed"))
    assert agent.call("fx__echo").state == "succeeded"
    cluster.far.ask("hub", RevokeToken("doomed"))
    assert agent.rpc("tools/call", {"name": "fx__echo"}).status == 401


def test_the_holding_pod_checks_authority_again(cluster):
    agent, holder = cluster.agent(cluster.far, cluster.stack.token("late")), cluster.near.daemons[0].process
    holder.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        try:
            pending = pool.submit(agent.call, "fx__echo", text="late")
            wait_until(lambda: cluster.sql("SELECT 1 FROM calls WHERE state = 'in_flight' AND link IS NULL"))
            cluster.sql("UPDATE tokens SET revoked = true WHERE name = 'late'; UPDATE devices SET serial = serial + 1")
        finally:
            holder.send_signal(signal.SIGCONT)
    assert (pending.result().state, pending.result().code) == ("failed_before_dispatch", "fenced")
    assert cluster.sql("SELECT link FROM calls WHERE id = %s", pending.result().id) == [{"link": None}]


def test_the_largest_body_and_result_cross_while_small_calls_carry_on(cluster):
    agent, text = cluster.agent(cluster.far), "x" * (16 * MIB - 1024)
    with ThreadPoolExecutor(2) as pool:
        body = pool.submit(agent.call, "fx__echo", padding=text)
        result = pool.submit(agent.call, "fx__blob", size=32 * MIB - 1024)
        for number in count():
            assert agent.call("fx__echo", text=str(number)).text == str(number)
            if body.done() and result.done():
                break
            time.sleep(0.02)
    assert body.result()["structuredContent"] == {"padding": text}
    assert len(result.result().text) == 32 * MIB - 1024
    assert b"client_output_buffer_limit_disconnections:1" not in cluster.redis.command("INFO")


def test_losing_redis_refuses_remote_work_keeps_the_intent_and_heals(cluster):
    token = cluster.stack.token()
    far, near = cluster.agent(cluster.far, token), cluster.agent(cluster.near, token)
    waiting = far.call("fx__write", value="kept")
    cluster.redis.kill()
    try:
        refused = far.call("fx__echo", text="unsent")
        assert (refused.state, refused.code) == ("failed_before_dispatch", "device_offline")
        wait_until(lambda: "lost Redis" in far.call("fx__echo", text="unsent").text)
        with pytest.raises(Refusal, match="device_offline"):
            approve_at(cluster.far, waiting.id)
        assert near.call("fx__echo").state == "succeeded"
    finally:
        cluster.redis.start()
    wait_until(lambda: far.call("fx__echo", text="healed").text == "healed")
    approve_at(cluster.far, waiting.id)
    assert far.call("fx__write", value="kept").state == "succeeded"
    assert {"text": "unsent"} not in [entry["arguments"] for entry in cluster.ledger()]


def test_when_a_pod_dies_its_device_moves_and_its_calls_reach_true_states(cluster):
    agent, release = cluster.agent(cluster.far), cluster.stack.files / "release"
    write, waiting = agent.call("fx__write", value="open", until=str(release)), agent.call("fx__write", value="later")
    approve_at(cluster.far, write.id)
    sleeps = len(cluster.ledger("sleep"))
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(agent.call, "fx__sleep", until=str(release))
        wait_until(lambda: len(cluster.ledger("sleep")) > sleeps and "open" in str(cluster.ledger("write")))
        cluster.near.daemons[0].kill()
        assert agent.call("fx__echo").code == "device_offline"
        with pytest.raises(Refusal, match="device_offline"):
            approve_at(cluster.far, waiting.id)
        cluster.point_device_at(cluster.far)
        assert read.result().state == "uncertain"
    release.touch()
    wait_until(lambda: cluster.sql("SELECT 1 FROM calls WHERE id = %s AND state = 'reconciled_succeeded'", write.id))
    cluster.near.daemons[0].start()
    cluster.near, cluster.far = cluster.far, cluster.near
    approve_at(cluster.far, waiting.id)
    assert cluster.agent(cluster.far, agent.token).call("fx__write", value="later").state == "succeeded"
    values = [entry["arguments"]["value"] for entry in cluster.ledger("write")]
    assert (values.count("open"), values.count("later")) == (1, 1)
