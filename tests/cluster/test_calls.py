"""Two pods serve each other's calls."""

import http.client
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from gatepost.daemon.clock import wall_ms
from gatepost.daemon.hub.cluster.exchange import channel_of
from gatepost.daemon.hub.cluster.letters import LETTER
from gatepost.daemon.hub.cluster.packets import Packet, seal, unseal
from gatepost.daemon.hub.keys import HubKeys
from gatepost.protocol.calls import Intent
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.decisions import Approve, ShowProposal
from gatepost.protocol.requests.events import AddRoute, CreateWebhook
from gatepost.protocol.requests.tokens import RevokeToken
from tests.inbound.steps import add_github, follow, issue, post
from tests.support.agent import MODERN
from tests.support.github_mock import GitHubMock
from tests.support.owner import reaches
from tests.support.pods import read_reply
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


def test_a_message_that_is_forged_repeated_or_altered_runs_nothing(cluster):
    agent, keys = cluster.agent(cluster.far), HubKeys(cluster.keys, "stable")
    [device] = cluster.sql("SELECT pod FROM devices")
    channel, waiting = channel_of(device["pod"]), agent.call("fx__write", value="unapproved")
    with cluster.redis.connect("SUBSCRIBE", channel) as overheard:
        read_reply(overheard)
        agent.call("fx__echo", text="overheard")
        sealed = read_reply(overheard)[2]
    assert b"overheard" not in sealed
    carry, seen = LETTER.decode(unseal(keys, sealed, device["pod"], wall_ms()).letters[0]), len(cluster.ledger())

    [row] = cluster.sql("SELECT body, intent FROM bodies WHERE call = %s", waiting.id)
    write = msgspec.json.decode(row["intent"], type=Intent).authority
    cluster.sql(
        "INSERT INTO calls (id, owner, device, generation, token, tool, write, kept, authority_digest, body_digest,"
        " state, due_at, started_at) SELECT 'unclaimed', owner, device, generation, token, tool, write, kept,"
        " authority_digest, body_digest, 'in_flight', now() + '1 minute', now() FROM calls WHERE id = %s",
        carry.call,
    )
    letters = [  # Even under the right key, a letter needs a row that agrees with it.
        carry,
        replace(carry, call="never-admitted"),
        replace(carry, call=waiting.id, authority=write, body=row["body"], kept=True),
        replace(carry, call="unclaimed", body=carry.body.replace(b"overheard", b"altered")),
    ]
    resealed = seal(keys, Packet("another", device["pod"], 1, wall_ms(), 0, [*map(LETTER.encode, letters)], None))
    for message in sealed, sealed[:-1], b"", LETTER.encode(carry), resealed:
        cluster.redis.command("PUBLISH", channel, message)
    wait_until(lambda: cluster.sql("SELECT 1 FROM calls WHERE id = 'unclaimed' AND code = 'not_dispatched'"))
    assert agent.call("fx__echo", text="after").text == "after"
    assert [entry["arguments"] for entry in cluster.ledger()[seen:]] == [{"text": "after"}]
    assert agent.call("fx__write", value="unapproved").state == "awaiting_approval"


def test_progress_comes_back_and_hanging_up_cancels_the_read(cluster):
    agent, prefix = cluster.agent(cluster.far), "io.modelcontextprotocol/"
    meta = {f"{prefix}protocolVersion": MODERN, f"{prefix}clientCapabilities": {}, "progressToken": 1}
    params = {"name": "fx__sleep", "arguments": {"until": "/never", "message": "from afar"}, "_meta": meta}
    headers = {
        "Authorization": f"Bearer {agent.token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": "tools/call",
        "Mcp-Name": "fx__sleep",
    }
    connection = http.client.HTTPConnection(agent.url.removeprefix("http://"), timeout=60)
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    connection.request("POST", "/mcp", json.dumps(request), headers)
    with connection.getresponse() as response:
        assert b"from afar" in next(line for line in response if line.startswith(b"data:"))
    connection.close()
    wait_until(lambda: cluster.ledger("(cancelled)"))


def test_a_session_calls_at_one_pod_and_its_work_is_claimed_at_the_other(cluster):
    far = cluster.agent(cluster.far)
    near, session = cluster.agent(cluster.near, far.token), far.http("POST", "/v1/sessions", {}).body
    asked = {"tool": "fx__echo", "arguments": {"text": "step"}, "tools_digest": session["tools_digest"]}
    with ThreadPoolExecutor(1) as pool:
        claim = pool.submit(near.http, "POST", "/v1/claims", {"wait": 30, "lease": 30})
        far.http("POST", f"/v1/sessions/{session['id']}/calls", asked)
    work = claim.result().body
    assert work["session"] == session["id"] and "step" in json.dumps(work["messages"][-1])
    assert far.http("POST", f"/v1/claims/{work['id']}/complete", {"fence": work["fence"]}).status < 300


def test_a_webhook_reaches_a_device_on_the_other_pod(cluster):
    with GitHubMock() as github:
        add_github(cluster.device, github)
        webhook, agent = (
            cluster.far.ask("hub", CreateWebhook("gh")),
            cluster.agent(cluster.far, cluster.stack.token("w")),
        )
        cluster.stack.ask(AddRoute("gh", "w", "*"))
        assert webhook["url"].startswith(agent.url)
        assert post(webhook, issue(1, body="x" * MIB), delivery="crossed").status == 200
        assert [event["type"] for event in follow(agent, "crossed")] == ["issues.opened"]


def test_a_read_that_is_ended_with_no_letter_still_wakes_its_caller(cluster):
    agent, sleeps = cluster.agent(cluster.far), len(cluster.ledger("sleep"))
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(agent.call, "fx__sleep", until=str(release := cluster.stack.files / "swept"))
        wait_until(lambda: len(cluster.ledger("sleep")) > sleeps)
        cluster.sql("UPDATE calls SET state = 'uncertain', message = 'Swept.' WHERE state = 'in_flight'")
    release.touch()
    assert read.result().state == "uncertain" and "Swept." in read.result().text


def test_pods_join_again_after_the_database_drops_them(cluster):
    agent, before = cluster.agent(cluster.far), cluster.sql("SELECT id, backend FROM live_pods ORDER BY id")
    cluster.sql("SELECT pg_terminate_backend(backend) FROM live_pods")
    ids, backends = ([pod[column] for pod in before] for column in ("id", "backend"))
    wait_until(
        lambda: (
            len(cluster.sql("SELECT 1 FROM live_pods WHERE id = ANY (%s) AND backend <> ALL (%s)", ids, backends)) == 2
        )
    )
    assert agent.call("fx__echo").state == "succeeded"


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
        assert '"redis":false' in str(cluster.far.cli("doctor", status=1))
    finally:
        cluster.redis.start()
    wait_until(lambda: far.call("fx__echo", text="healed").text == "healed")
    approve_at(cluster.far, waiting.id)
    assert far.call("fx__write", value="kept").state == "succeeded"
    assert {"text": "unsent"} not in [entry["arguments"] for entry in cluster.ledger()]


def test_a_pod_that_stops_first_passes_on_the_results_that_it_owes(cluster):
    agent, blobs = cluster.agent(cluster.far), len(cluster.ledger("blob"))
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(agent.call, "fx__blob", size=16 * MIB)
        wait_until(lambda: len(cluster.ledger("blob")) > blobs)
        assert cluster.near.daemons[0].stop() == 0
    cluster.near.daemons[0].start()
    assert len(read.result().text) == 16 * MIB
    wait_until(lambda: agent.call("fx__echo").state == "succeeded")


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
