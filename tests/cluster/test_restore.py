"""A restore neither replays nor revives."""

import stat
from types import SimpleNamespace

import pytest
import trio

from gatepost.capabilities.keys import Purpose
from gatepost.capabilities.tickets import Challenge, LeaseRequest
from gatepost.daemon.actors.supervisor import sole_refusal
from gatepost.daemon.clock import steady_ms, wall_ms
from gatepost.daemon.hub.cluster.archive import Archive
from gatepost.daemon.hub.cluster.restore import restore
from gatepost.daemon.hub.handshake import lease
from gatepost.daemon.hub.keys import HubKeys, keys_folder, read_key_file
from gatepost.daemon.settings import Settings
from gatepost.protocol.errors import Code, Refusal
from gatepost.protocol.requests.devices import Pair
from gatepost.protocol.requests.keeping import Confirm, ListKeys, ListSuspended, RotateKey
from gatepost.protocol.requests.status import Status
from gatepost.protocol.requests.tokens import CreateApprover, RevokeToken
from tests.support.agent import Agent
from tests.support.console import Visitor, new_link
from tests.support.owner import approve, reaches, show
from tests.support.pods import Cluster, Redis
from tests.support.stack import Machines, wait_until

PASSING = "pairings", "sign_ins", "permissions", "oauth_grants", "notice_webhooks", "user_actions", "device_actions"
PLANTED = """
INSERT INTO permissions SELECT device, id, 'unhinted', 'allow', now() + '1h', '', 'me' FROM connections;
INSERT INTO oauth_grants (id, device, generation, name, tools, client, redirect_uri, challenge, resource)
SELECT id, device, generation, name, tools, '', '', '', '' FROM tokens WHERE name = 'granted';
INSERT INTO notice_webhooks (id, owner, url, origin, format, due_at) VALUES ('w', 'me', '', '', 'ntfy', now() + '1h');
INSERT INTO user_actions SELECT 'u', id, NULL, NULL, 't', '', '', 'me', now() + '1h' FROM devices;
INSERT INTO device_actions SELECT 'a', id, generation, 'files', 'f', '', now() + '1h' FROM devices
"""
NUMBERS = (
    "SELECT serial, permission_revision AS revision, (SELECT max(fence) FROM work) AS fence FROM devices, connections"
)


@pytest.fixture(scope="module")
def story(tmp_path_factory, postgres):
    """Two pods are backed up, go on working, and are then restored into a new database."""
    with Redis() as redis, Machines(tmp_path_factory) as machines:
        it = Cluster(machines, postgres.new_database(), redis)
        stack, release = it.stack, it.stack.files / "release"
        it.kept, it.revoked = it.agent(it.far, stack.token("kept")), it.agent(it.far, stack.token("revoked"))
        it.approver = Agent(it.kept.url, stack.ask(CreateApprover("pager"))["token"])
        it.done = it.kept.call("fx__write", value="done\t\\N\n").id
        approve(stack, it.done)
        reaches(stack, it.done, "succeeded")
        it.running = it.kept.call("fx__write", value="running", until=str(release)).id
        approve(stack, it.running)
        it.waiting = it.kept.call("fx__write", value="waiting").id
        it.session = it.kept.http("POST", "/v1/sessions", {}).body
        asked = {"tool": "fx__write", "arguments": {"value": "step"}, "tools_digest": it.session["tools_digest"]}
        assert it.kept.http("POST", f"/v1/sessions/{it.session['id']}/calls", asked).status < 300
        stack.ask(RotateKey())
        stack.ask(Pair(True))
        stack.cli("console")
        stack.token("granted")
        it.sql(PLANTED)
        assert all(it.sql(f"SELECT 1 FROM {table}") for table in PASSING)
        it.file = it.far.folder / "hub.zip"
        it.far.cli("backup", it.file)
        it.bodies = it.sql("SELECT * FROM bodies WHERE call = %s", it.done)

        release.touch()
        approve(stack, it.waiting)
        reaches(stack, it.running, "succeeded")
        reaches(stack, it.waiting, "succeeded")
        stack.ask(RevokeToken("revoked"))
        it.key = stack.ask(RotateKey())["id"]
        [it.numbers] = it.sql(NUMBERS)

        it.old_dsn, dsn = it.env["GATEPOST_DATABASE"], postgres.new_database()
        for host in it.far, it.near:
            host.daemons[0].stop()
            host.env["GATEPOST_DATABASE"] = dsn
        it.report = it.near.cli("restore", it.file, "--yes")
        for hub in [host.daemons[0].spawn() for host in (it.near, it.far)]:
            hub.wait_ready()
        yield it


def test_the_backup_is_private_and_brings_back_the_history(story):
    assert stat.S_IMODE(story.file.stat().st_mode) == 0o600
    assert not list(story.far.home.hub.glob("backup-*"))
    assert story.report == {"uncertain": 3, "devices": 1, "tokens": 2, "approvers": 1, "set_aside": []}
    assert show(story.stack, story.done)["state"] == "succeeded"
    assert story.sql("SELECT * FROM bodies WHERE call = %s", story.done) == story.bodies


def test_nothing_passing_comes_back_and_no_number_repeats(story):
    assert not any(story.sql(f"SELECT 1 FROM {table}") for table in PASSING)
    assert story.sql("SELECT revoked FROM tokens WHERE name = 'granted'") == [{"revoked": True}]
    [numbers] = story.sql(NUMBERS)
    assert all(numbers[name] > story.numbers[name] for name in numbers)
    assert story.stack.ask(ListKeys())[0]["id"] == story.key


def test_credentials_wait_for_their_owner_and_open_writes_never_run_again(story):
    stack, kept = story.stack, story.kept
    wait_until(lambda: story.device.ask("runner", Status())["link"] == "lease_failed")
    assert [kept.rpc("tools/list").status, story.approver.http("GET", "/v1/approvals").status] == [401, 401]
    assert [show(stack, call)["state"] for call in (story.running, story.waiting)] == ["uncertain", "uncertain"]

    console = Visitor(new_link(stack))
    assert "gatepost confirm device laptop --owner me" in console.get("/devices").text
    assert "gatepost confirm token kept --owner me" in console.get("/tokens").text
    assert "gatepost confirm approver pager --owner me" in console.get("/tokens").text

    stack.cli("confirm", "device", "laptop")
    stack.ask(Confirm("token", "kept"))
    story.device.wait_connected()
    assert kept.call("fx__echo", text="back").text == "back"
    assert story.revoked.rpc("tools/list").status == 401
    assert [found["name"] for found in stack.ask(ListSuspended())] == ["pager", "revoked"]

    reaches(stack, story.running, "reconciled_succeeded")  # The device's journal remembers it.
    with pytest.raises(Refusal):
        approve(stack, story.waiting)
    again = kept.call("fx__write", value="waiting")
    assert (again.id, again.state) == (story.waiting, "uncertain")
    assert kept.http("GET", f"/v1/sessions/{story.session['id']}").body["status"] == "manual_recovery"
    assert [entry["arguments"]["value"] for entry in story.ledger("write")][1:] == ["running", "waiting"]

    stack.ask(RevokeToken("revoked"))
    assert [found["name"] for found in stack.cli("confirm", "all", "--yes")] == ["pager"]
    assert [story.revoked.rpc("tools/list").status, story.approver.http("GET", "/v1/approvals").status] == [401, 200]


async def test_a_challenge_from_before_the_hub_started_is_refused_though_its_nonce_is_forgotten(tmp_path):
    hub = SimpleNamespace(keys=HubKeys(tmp_path, "stable"), url="http://localhost", started=steady_ms())
    challenge = hub.keys.signer.sign(Purpose.CHALLENGE, Challenge("d" * 16, "0" * 32, wall_ms() - 2000))
    with pytest.raises(Refusal, match="before this hub started"):
        await lease(hub, LeaseRequest(challenge, challenge))


def test_a_restore_overwrites_nothing_and_does_not_run_beside_a_hub(story, machines):
    host = machines(env=story.env)
    assert host.cli("restore", story.file, "--yes", status=1)["code"] == "conflict"
    live = story.near.env["GATEPOST_DATABASE"]
    assert host.cli("restore", "--in-place", "--database", live, "--yes", status=1)["code"] == "already_running"
    assert story.far.cli("backup", story.file, status=1)["code"] == "conflict"


def test_a_restore_that_was_cut_short_keeps_hubs_off_until_it_is_finished_in_place(story, machines):
    host = machines(env=story.env | {"GATEPOST_DATABASE": story.old_dsn})
    host.sql("INSERT INTO restores DEFAULT VALUES")
    assert "restore --in-place" in host.cli("hub", "--port", "0", status=1)["remedy"]
    assert host.cli("restore", "--in-place", "--yes")["tokens"] == 1
    assert not host.sql("SELECT 1 FROM restores")


def test_a_restore_in_place_does_not_vouch_for_a_database_that_no_hub_has_used(machines, postgres):
    host = machines(env={"GATEPOST_DATABASE": postgres.new_database()})
    assert host.cli("restore", "--in-place", "--yes", status=1)["code"] == "not_found"
    assert host.sql("SELECT to_regclass('migrations') AS made") == [{"made": None}]


def test_a_restore_that_fails_leaves_an_embedded_hub_its_keys(story, machines, monkeypatch):
    async def cut_short(dsn):
        raise Refusal(Code.DATABASE_UNAVAILABLE)

    home = machines().home
    keys = HubKeys(keys_folder(home, Settings()), "stable")
    monkeypatch.setattr("gatepost.daemon.hub.cluster.restore._quarantine", cut_short)
    with pytest.raises(Refusal), sole_refusal():
        trio.run(restore, home, Settings(), Archive(story.file))
    assert read_key_file(keys.path, "stable") == keys.file


def test_a_backup_restores_into_the_embedded_database_of_an_empty_server(story, machines):
    host = machines()
    (host.home.hub / "database").mkdir(parents=True)
    [set_aside] = host.cli("restore", story.file, "--yes")["set_aside"]
    host.start("hub")
    assert "database.before-" in set_aside
    assert [key["state"] for key in host.ask("hub", ListKeys())] == ["current", "retiring"]
    assert host.sql("SELECT * FROM bodies WHERE call = %s", story.done) == story.bodies


@pytest.mark.parametrize("damage", [lambda data: data[:-40], lambda data: data[:200] + b"\xff" * 50 + data[250:]])
def test_a_damaged_backup_is_refused_before_anything_changes(story, tmp_path, damage):
    (file := tmp_path / "damaged.zip").write_bytes(damage(story.file.read_bytes()))
    with pytest.raises(Refusal, match="is not a whole backup"):
        Archive(file)


def test_a_backup_of_an_earlier_release_is_migrated(story, machines, postgres, tmp_path):
    archive = Archive(story.file)
    earlier = tuple(name for name in archive.manifest.migrations if name < "008")
    assert earlier != archive.manifest.migrations
    archive.manifest = type(archive.manifest)(archive.manifest.made_at, earlier, archive.manifest.tables)
    host = machines(env={"GATEPOST_DATABASE": (dsn := postgres.new_database())})
    assert trio.run(restore, host.home, Settings(database=dsn), archive).uncertain == 3
    assert host.sql("SELECT name FROM migrations ORDER BY 1") == story.sql("SELECT name FROM migrations ORDER BY 1")
