import json
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepost.daemon.builtin.feishu.frames import DATA, Fragments, Frame, decode
from gatepost.protocol.errors import Refusal
from tests.support.feishu_mock import FeishuMock
from tests.support.http_mock import Reply
from tests.support.outside import LARK_PYTHON, installed
from tests.support.provider_driver import PATIENCE, Driver, state, text, until

quick = settings(derandomize=True, database=None, deadline=None)


def start(mock, folder, secret=FeishuMock.app_secret):
    plugin = Driver.builtin("feishu", folder, {"api_url": mock.url, "app_id": mock.app_id}, {"app_secret": secret})
    plugin.notify("gatepost/online")
    return plugin


@pytest.fixture(scope="module")
def mock():
    with FeishuMock() as mock:
        yield mock


@pytest.fixture(scope="module")
def plugin(mock, tmp_path_factory):
    with start(mock, tmp_path_factory.mktemp("feishu")) as plugin:
        until(lambda: mock.pings)
        yield plugin


def take(plugin):
    request = plugin.events.get(timeout=PATIENCE)
    plugin.confirm(request)
    return request["params"]


def count(mock, words):
    return [json.loads(message["body"]["content"])["text"] for message in mock.sent].count(words)


def test_the_official_client_works_against_the_mock():
    with FeishuMock() as mock:
        heard = mock.say("你好" * 200, fragments=3)
        script = Path(__file__).with_name("lark_client.py")
        command = [installed(LARK_PYTHON), script, mock.url, mock.app_id, mock.app_secret]
        with subprocess.Popen(command, env={"NO_PROXY": "*"}) as client:
            try:
                until(lambda: (mock.acks and mock.pings) or client.poll() is not None)
            finally:
                client.kill()
        assert not mock.unacknowledged and mock.acks[0].sequence == 2**63
        assert (count(mock, "你好" * 200), count(mock, "Team"), mock.sent[0]["parent_id"]) == (1, 1, heard)


def test_an_event_is_acknowledged_only_once_journalled(mock, plugin):
    acks = len(mock.acks)
    message = mock.say("門" * 1000, fragments=4)
    request = plugin.events.get(timeout=PATIENCE)
    plugin.value("list_chats")  # A round trip, in which an early acknowledgement would have arrived.
    assert len(mock.acks) == acks
    plugin.refuse(request, "the disk is full")
    until(lambda: len(mock.acks) > acks)
    assert json.loads(mock.acks[-1].payload) == {"code": 500}
    mock.redeliver()
    event = take(plugin)
    until(lambda: not mock.unacknowledged)
    assert (event["id"], event["type"], event["conversation"]) == (message, "im.message.receive_v1", "oc_team")
    assert event["payload"]["text"] == "門" * 1000 and "verification" not in json.dumps(event)


def test_event_ids_order_own_messages_and_bad_frames(mock, plugin):
    mock.send_raw(b"\xff", Frame(7, DATA, {"type": "event", "sum": "2", "seq": "9"}).encode())
    mock.send_raw(Frame(7, DATA, {"type": "event", "message_id": "junk"}, b"[").encode())
    mock.say("an echo", sender=(mock.bot_open_id, "bot"))
    other_bot = mock.say("a colleague", sender=("ou_other_bot", "bot"))
    mock.announce(mock.messages[-1])
    joined = mock.push("im.chat.member.bot.added_v1", {"chat_id": "oc_other"})
    burst = [mock.say(str(number)) for number in range(100)]
    assert [take(plugin)["id"] for _ in range(103)] == [other_bot, other_bot, joined, *burst]
    until(lambda: not mock.unacknowledged)


def test_a_silent_or_dropped_link_is_replaced(tmp_path):
    with FeishuMock(ping_interval=0.2) as mock, start(mock, tmp_path) as plugin:
        until(lambda: "is up" in plugin.log)
        mock.freeze()
        mock.timing["PingInterval"] = 5
        message = mock.say("said into the void")
        assert take(plugin)["id"] == message
        until(lambda: not mock.unacknowledged)
        assert "not even a pong" in plugin.log
        mock.answer_next(Reply(200, {"code": 1, "msg": "system busy"}), "/endpoint")
        mock.disconnect()
        until(lambda: "system busy" in plugin.log)
        message = mock.say("said during the outage")
        until(lambda: take(plugin)["id"] == message)


def test_a_wrong_secret_is_named(mock, tmp_path):
    with start(mock, tmp_path, "wrong") as plugin:
        until(lambda: "No events will arrive" in plugin.log)
        result = plugin.call("send_message", {"chat_id": "oc_team", "text": "x"})
        assert state(result) == "completed" and "app_secret" in text(result)


def test_sending_replying_and_listing(mock, plugin):
    words = 'a "quoted"\nline'
    first = plugin.value("send_message", {"chat_id": "oc_other", "text": words}, "key-1")
    assert mock.requests[-1].body["uuid"] == "key-1" and first["text"] == words
    second = plugin.value("reply", {"message_id": first["message_id"], "text": "again"})
    page = plugin.value("list_messages", {"chat_id": "oc_other", "limit": 1})
    rest = plugin.value("list_messages", {"chat_id": "oc_other", "limit": 1, "cursor": page["next_cursor"]})
    assert (page["items"], rest) == ([second], {"items": [first], "next_cursor": None})
    assert [chat["name"] for chat in plugin.value("list_chats")["items"]] == ["Team", "Other"]


def test_tokens_are_kept_and_refreshed_and_rate_limits_obeyed(mock, plugin):
    mock.tokens.clear()
    mock.token_seconds = 60  # Inside the margin, so it is replaced before it is refused.
    plugin.value("send_message", {"chat_id": "oc_team", "text": "refreshed"})
    mock.token_seconds = 7200
    mock.answer_next(Reply(429, {"code": 99991400, "msg": "limit"}, {"x-ogw-ratelimit-reset": 0}), "/messages")
    plugin.value("send_message", {"chat_id": "oc_team", "text": "patient"})
    assert (len(mock.tokens), count(mock, "refreshed"), count(mock, "patient")) == (2, 1, 1)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply(200, {"code": 230002, "msg": "not in the chat"}), "completed"),
        (Reply(400, {"code": 230049, "msg": "being sent"}), "unknown"),
        (Reply(502, b"<html>"), "unknown"),
        (Reply(200, b"<html>"), "unknown"),
    ],
)
def test_what_a_failed_send_says(mock, plugin, reply, expected):
    mock.answer_next(reply, "/messages")
    assert state(plugin.call("send_message", {"chat_id": "oc_team", "text": "x"})) == expected


def test_a_lost_answer_reconciles_and_a_lookalike_does_not(mock, plugin):
    parent = plugin.value("send_message", {"chat_id": "oc_team", "text": "parent"})["message_id"]
    arguments = {"message_id": parent, "text": "ok"}
    plugin.value("reply", arguments, "known")
    mock.lose_answer("/reply")
    assert state(plugin.call("reply", arguments, "lost-answer")) == "unknown"
    assert plugin.reconcile("reply", arguments, "lost-answer") == "succeeded"
    mock.lose_request("/reply")
    assert state(plugin.call("reply", arguments, "lost-request")) == "unknown"
    assert plugin.reconcile("reply", arguments, "lost-request") == "unknown"
    mock.lose_answer("/reply")
    plugin.call("reply", arguments, "either")
    assert plugin.reconcile("reply", arguments, "lost-request") == "unknown"
    assert plugin.reconcile("reply", arguments, "known") == "succeeded" and count(mock, "ok") == 3


@quick
@given(st.binary(max_size=40))
def test_any_bytes_give_a_frame_that_survives_encoding_or_a_refusal(data):
    try:
        frame = decode(data)
    except Refusal:
        return
    assert decode(frame.encode()) == frame


@quick
@given(st.permutations(range(4)))
def test_fragments_join_in_any_order_until_they_expire(order):
    frames = [Frame(1, DATA, {"message_id": "m", "sum": "4", "seq": str(n)}, b"%d" % n) for n in order]
    fragments = Fragments()
    assert [fragments.add(frame, 0) for frame in [frames[0], *frames]] == [None] * 4 + [b"0123"]
    assert [fragments.add(frame, now) for frame, now in zip(frames, (0, 0, 0, 6), strict=True)] == [None] * 4
