"""`/metrics`, `/healthz`, `/readyz` and trace context, on real hubs."""

from types import SimpleNamespace

import httpx
import psycopg
import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families
from psycopg.conninfo import conninfo_to_dict

from gatepost.daemon.actors.mailbox import Mailbox
from gatepost.daemon.actors.supervisor import open_supervisor
from gatepost.daemon.hub.keys import HubKeys
from gatepost.daemon.hub.web import make_app
from gatepost.daemon.hub.web.rates import MOST_A_MINUTE, Rates, source_of
from gatepost.daemon.settings import Settings
from gatepost.protocol.requests.decisions import Deny, Reconcile
from tests.support.owner import approve, reaches
from tests.support.pods import Redis
from tests.support.stack import Machines, Stack, wait_until

SECRET = "scrape-me"
TRACE = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"


@pytest.fixture(scope="module")
def watched(tmp_path_factory, postgres):
    with Machines(tmp_path_factory) as machines, Redis() as redis:
        env = {"DATABASE": postgres.new_database(), "METRICS_TOKEN": SECRET, "APPROVAL_WAIT": "0", "REDIS": redis.url}
        host = machines(env={f"GATEPOST_{name}": value for name, value in env.items()})
        host.start("hub", "--behind-proxy", "--keys", host.folder / "keys")
        stack = Stack(machines, host, "olive")
        stack.add_fixture()
        with httpx.Client(base_url=stack.url, trust_env=False, timeout=60) as stack.http:
            stack.redis = redis
            yield stack


def scrape(stack):
    response = stack.http.get("/metrics", headers={"Authorization": f"Bearer {SECRET}"})
    assert response.status_code == 200 and "olive" not in response.text and "laptop" not in response.text
    families = text_string_to_metric_families(response.text)
    return {
        " ".join(
            [sample.name.removeprefix("gatepost_"), *filter(None, map(sample.labels.get, sorted(sample.labels)))]
        ): (sample.value)
        for family in families
        for sample in family.samples
    }


def failing(stack):
    response = stack.http.get("/readyz")
    failed = {name for name, passed in response.json()["checks"].items() if not passed}
    assert response.status_code == (503 if failed else 200) and response.json()["ok"] == (not failed)
    return failed


def test_metrics_count_each_call_once_by_state_and_code(watched):
    agent = watched.agent()
    agent.call("fx__echo", text="a"), agent.call("fx__sleep", seconds=0.06), agent.call("fx__echo", text=1)
    done, denied, _, lost = (agent.call("fx__write", value=n, crash=n == 3).id for n in range(4))
    agent.call("fx__write", value=2, crash=False)  # A repeat is no new call.
    approve(watched, done), reaches(watched, done, "succeeded"), watched.ask(Deny(denied))
    approve(watched, lost), reaches(watched, lost, "uncertain")

    seen = scrape(watched)
    assert {name: value for name, value in seen.items() if name.startswith("calls_total")} == {
        "calls_total succeeded": 3,
        "calls_total invalid_arguments failed_before_dispatch": 1,
        "calls_total denied failed_before_dispatch": 1,
        "calls_total uncertain uncertain": 1,
    }
    assert (seen["call_seconds_count read"], seen["call_seconds_count write"]) == (2, 1)
    assert seen["call_seconds_bucket read 0.05"] <= 1 and 0.06 <= seen["call_seconds_sum read"] < 60
    standing = "devices_online", "links", "waiting_approvals", "uncertain_writes", "calls_in_flight"
    assert [seen[name] for name in standing] == [1, 1, 1, 1, 0]
    assert seen["mailbox_depth admission"] == 0

    watched.ask(Reconcile(lost, True))
    seen = scrape(watched)
    assert (seen["uncertain_writes"], seen["calls_total reconciled_succeeded"]) == (0, 1)


def test_a_traceparent_reaches_the_provider_even_through_an_approval(watched):
    agent, call = watched.agent(), {"name": "fx__write", "arguments": {"value": "traced"}}
    waiting = agent.rpc("tools/call", call, headers={"traceparent": TRACE}).body["result"]["_meta"]["gatepost"]["call"]
    approve(watched, waiting), reaches(watched, waiting, "succeeded")
    assert watched.ledger("write")[-1]["meta"]["traceparent"] == TRACE


def test_metrics_need_their_own_token_and_are_off_without_one(watched, shared_hub):
    for bearer in ("", "Bearer wrong", f"Bearer {watched.token()}", f"Basic {SECRET}", "Bearer é".encode()):
        assert watched.http.get("/metrics", headers={"Authorization": bearer}).status_code == 401
    off = httpx.get(f"{shared_hub.daemons[0].url}/metrics", trust_env=False)
    assert off.status_code == 404 and "metrics_token" in off.json()["remedy"]


def test_a_pod_is_not_ready_without_its_database_but_is_alive_and_can_be_scraped(watched, postgres):
    name = conninfo_to_dict(watched.host.env["GATEPOST_DATABASE"])["dbname"]
    assert failing(watched) == set()
    with psycopg.connect(postgres.dsn, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            wait_until(lambda: failing(watched) == {"database"})
            assert watched.http.get("/healthz").status_code == 200
            seen = scrape(watched)
            assert seen["ready database"] == 0 and "devices_online" not in seen
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    wait_until(lambda: not failing(watched))
    assert scrape(watched)["actor_restarts_total signals"] >= 1


def test_a_pod_is_not_ready_without_its_key_file_or_its_redis(watched):
    file = watched.host.folder / "keys" / "keys.json"
    aside = file.rename(file.with_name("aside"))
    wait_until(lambda: failing(watched) == {"signing_key"})
    aside.rename(file)
    watched.redis.kill()
    wait_until(lambda: failing(watched) == {"redis"})
    watched.redis.start()
    wait_until(lambda: not failing(watched))


async def test_a_stuck_actor_fails_both_checks_and_draining_fails_readiness(tmp_path, mock_clock):
    async def row(_):
        return (True,)

    async def checks(path):
        response = await client.get(path)
        return response.status_code, [name for name, ok in (await response.get_json())["checks"].items() if not ok]

    async with open_supervisor("hub") as supervisor:
        parts = {"db": SimpleNamespace(row=row), "bridge": SimpleNamespace(redis_up=None), "stopping": trio.Event()}
        hub = SimpleNamespace(settings=Settings(), keys=HubKeys(tmp_path, "stable"), supervisor=supervisor, **parts)
        client, mailbox = make_app(hub).test_client(), Mailbox(1)
        supervisor.start("deaf", trio.sleep_forever, mailbox)
        mailbox.offer("hello")
        assert await checks("/readyz") == (200, [])
        hub.stopping.set()
        assert (await checks("/healthz"), await checks("/readyz")) == ((200, []), (503, ["not_draining"]))
        mock_clock.jump(121)
        assert await checks("/healthz") == (503, ["actors"])
        assert await checks("/readyz") == (503, ["actors", "not_draining"])


def test_one_address_is_rate_limited_and_its_neighbour_is_not(watched):
    def get(address, path="/.well-known/oauth-authorization-server"):
        return watched.http.get(path, headers={"X-Forwarded-For": address})

    sent = next(n for n in range(20 * MOST_A_MINUTE) if get(f"10.0.{n % 200}.1, 192.0.2.1").status_code == 429)
    assert sent >= MOST_A_MINUTE and get("192.0.2.2").status_code == 200


def test_a_rate_recovers_with_time():
    rates = Rates()
    assert sum(rates.admit("a", 0) for _ in range(1000)) == MOST_A_MINUTE
    assert sum(rates.admit("a", 30) for _ in range(1000)) == MOST_A_MINUTE / 2


def test_an_ipv6_network_is_one_source():
    assert source_of("2001:db8::1", "") == source_of("2001:db8::2", "") != source_of("2001:db8:0:1::1", "")
    assert source_of("::ffff:192.0.2.1", "") == source_of("192.0.2.1", "nonsense") == "192.0.2.1"
