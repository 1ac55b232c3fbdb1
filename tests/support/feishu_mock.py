"""Feishu on loopback: its HTTP API and its long connection, with the chats `oc_team` and `oc_other`.

with FeishuMock() as feishu:       # the plugin takes api_url=feishu.url, feishu.app_id and feishu.app_secret
    message_id = feishu.say("Hello")           # pushed now, and to each new connection until acknowledged
    until(lambda: not feishu.unacknowledged)
    feishu.lose_answer("/reply")               # feishu.sent has the bot's messages
"""

import itertools
import json
import socket
import threading
import time
from contextlib import suppress

from wsproto import ConnectionType, WSConnection, events
from wsproto.utilities import LocalProtocolError

from gatepost.daemon.builtin.feishu.frames import CONTROL, DATA, Frame, decode
from tests.support.http_mock import HttpMock, Reply, route

_MESSAGES = "/open-apis/im/v1/messages"
_SERVICE = 7


def _ok(**fields):
    return Reply(200, {"code": 0, "msg": "success", **fields})


class _Connection:
    def __init__(self, http):
        self.socket = http.connection
        self.frozen = False
        self.ponged = threading.Event()
        self._sending = threading.Lock()
        self._protocol = WSConnection(ConnectionType.SERVER)
        headers = [(name.encode(), value.encode()) for name, value in http.headers.items()]
        self._protocol.initiate_upgrade_connection(headers, http.path)
        self.send(events.AcceptConnection())

    def send(self, event):
        with self._sending, suppress(OSError, LocalProtocolError):
            if not self.frozen:
                self.socket.sendall(self._protocol.send(event))

    def frames(self):
        message = b""
        with suppress(OSError):
            while data := self.socket.recv(65536):
                self._protocol.receive_data(data)
                for event in self._protocol.events():
                    if isinstance(event, events.Ping | events.CloseConnection):
                        self.send(event.response())
                    elif isinstance(event, events.Pong):
                        self.ponged.set()
                    elif isinstance(event, events.BytesMessage) and not self.frozen:
                        message += event.data
                        if event.message_finished:
                            yield decode(message)
                            message = b""


class FeishuMock(HttpMock):
    app_id = "cli_mock"
    app_secret = "feishu-mock-secret-52c8e0"
    bot_open_id = "ou_bot"

    def __init__(self, ping_interval=5):
        super().__init__()
        self.timing = {"PingInterval": ping_interval, "ReconnectCount": -1, "ReconnectInterval": 1, "ReconnectNonce": 0}
        self.token_seconds = 7200
        self.tokens = set()
        """Those that are valid. Clear it to expire them."""
        self.chats = [{"chat_id": "oc_team", "name": "Team"}, {"chat_id": "oc_other", "name": "Other"}]
        self.messages = []
        self.connections = []
        self.pings = 0
        self.acks = []
        """Each acknowledgement, as its frame."""
        self.unacknowledged = {}
        self.loses_acks = False
        self._tickets = set()
        self._by_uuid = {}
        self._ids = itertools.count(1)

    def __exit__(self, *_):
        super().__exit__()
        self.disconnect()

    @property
    def sent(self):
        return [message for message in self.messages if message["sender"]["sender_type"] == "app"]

    def say(self, text, chat_id="oc_team", sender=("ou_person", "user"), fragments=1):
        """Someone writes in a chat. Gives the message's id."""
        message = self._keep(chat_id, json.dumps({"text": text}), {"id": sender[0], "sender_type": sender[1]})
        self.announce(message, fragments)
        return message["message_id"]

    def announce(self, message, fragments=1):
        """Pushes one of `messages`, under a new event id."""
        body = {key: message[key] for key in ("message_id", "chat_id", "create_time")}
        body |= {"chat_type": "group", "message_type": "text", "content": message["body"]["content"]}
        sender = {"sender_id": {"open_id": message["sender"]["id"]}, "sender_type": message["sender"]["sender_type"]}
        self.push("im.message.receive_v1", {"sender": sender, "message": body}, fragments)

    def push(self, event_type, event, fragments=1):
        """Gives the event's id. Fragments go last first."""
        identity = f"ev_{next(self._ids)}"
        header = {"event_id": identity, "event_type": event_type, "app_id": self.app_id, "token": "verification"}
        payload = json.dumps({"schema": "2.0", "header": header, "event": event}, ensure_ascii=False).encode()
        size = -(-len(payload) // fragments)
        headers = {"type": "event", "message_id": identity, "trace_id": identity, "sum": str(fragments)}
        frames = [
            Frame(_SERVICE, DATA, headers | {"seq": str(n)}, payload[n * size : (n + 1) * size], 2**63 + n, 9).encode()
            for n in reversed(range(fragments))
        ]
        self.unacknowledged[identity] = frames
        self.send_raw(*frames)
        return identity

    def redeliver(self):
        """What Feishu does after 15 s, and this mock also at each new connection."""
        for frames in self.unacknowledged.copy().values():
            self.send_raw(*frames)

    def send_raw(self, *messages):
        for connection in self.connections[-1:]:
            for message in messages:
                connection.send(events.BytesMessage(message))

    def wait_read(self):
        """Returns once the plugin has read all that was sent, which its pong proves."""
        connection = self.connections[-1]
        connection.ponged.clear()
        connection.send(events.Ping())
        assert connection.ponged.wait(60)

    def freeze(self):
        """The connections stay open, and carry nothing either way."""
        for connection in self.connections:
            connection.frozen = True

    def disconnect(self):
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.socket.shutdown(socket.SHUT_RDWR)

    def handle(self, http):
        if not http.path.startswith("/ws/v2?"):
            super().handle(http)
            return
        http.close_connection = True
        if http.path not in self._tickets:
            http.send_error(403)
            return
        self._tickets.remove(http.path)
        connection = _Connection(http)
        self.connections.append(connection)
        threading.Thread(target=self.redeliver, daemon=True).start()
        for frame in connection.frames():
            if (frame.method, frame.service, frame.headers["type"]) == (CONTROL, _SERVICE, "ping"):
                self.pings += 1
                pong = Frame(_SERVICE, CONTROL, {"type": "pong"}, json.dumps(self.timing).encode())
                connection.send(events.BytesMessage(pong.encode()))
            elif frame.method == DATA:
                self.acks.append(frame)
                if json.loads(frame.payload)["code"] == 200 and not self.loses_acks:
                    self.unacknowledged.pop(frame.headers["message_id"], None)
        self.connections.remove(connection)

    def answer(self, request):
        signed_in = request.headers.get("authorization", "").removeprefix("Bearer ") in self.tokens
        if not signed_in and not request.path.startswith(("/callback/", "/open-apis/auth/")):
            return Reply(400, {"code": 99991663, "msg": "Invalid access token for authorization."})
        try:
            return super().answer(request)
        except LookupError:
            return Reply(400, {"code": 230001, "msg": "Your request contains an invalid request parameter."})

    def _keep(self, chat_id, content, sender, **more):
        [chat for chat in self.chats if chat["chat_id"] == chat_id].pop()  # Raises for an unknown chat.
        message = {"message_id": f"om_{next(self._ids)}", "chat_id": chat_id, "msg_type": "text", "sender": sender}
        message |= {"create_time": str(int(time.time() * 1000)), "body": {"content": content}, "deleted": False, **more}
        self.messages.append(message)
        return message

    def _send_once(self, request, chat_id, **more):
        key = request.body.get("uuid") or str(next(self._ids))
        if len(key) > 50:
            raise LookupError(key)
        if key not in self._by_uuid:
            sender = {"id": self.app_id, "id_type": "app_id", "sender_type": "app"}
            self._by_uuid[key] = self._keep(chat_id, request.body["content"], sender, **more)
        return _ok(data=self._by_uuid[key])

    def _page(self, request, items):
        start = int(request.query.get("page_token", 0))
        end = start + int(request.query.get("page_size", 20))
        return _ok(data={"items": items[start:end], "has_more": end < len(items), "page_token": str(end)})

    def _message(self, identity):
        return {message["message_id"]: message for message in self.messages}[identity]

    @route("POST", "/callback/ws/endpoint")
    def _endpoint(self, request):
        if (request.body["AppID"], request.body["AppSecret"]) != (self.app_id, self.app_secret):
            return Reply(200, {"code": 514, "msg": "auth failed"})
        path = f"/ws/v2?device_id=1&service_id={_SERVICE}&ticket={next(self._ids)}"
        self._tickets.add(path)
        return _ok(data={"URL": self.url.replace("http", "ws") + path, "ClientConfig": self.timing})

    @route("POST", "/open-apis/auth/v3/tenant_access_token/internal")
    def _token(self, request):
        if (request.body["app_id"], request.body["app_secret"]) != (self.app_id, self.app_secret):
            return Reply(200, {"code": 10014, "msg": "app secret invalid"})
        self.tokens.add(token := f"t-{next(self._ids)}")
        return _ok(tenant_access_token=token, expire=self.token_seconds)

    @route("GET", "/open-apis/bot/v3/info")
    def _bot(self, _request):
        return _ok(bot={"open_id": self.bot_open_id})

    @route("GET", "/open-apis/im/v1/chats")
    def _chats(self, request):
        return self._page(request, self.chats)

    @route("GET", _MESSAGES)
    def _list(self, request):
        start, end = int(request.query.get("start_time", 0)), int(request.query.get("end_time", 2**40))
        in_chat = [message for message in self.messages if message["chat_id"] == request.query["container_id"]]
        found = [message for message in in_chat if start <= int(message["create_time"]) // 1000 <= end]
        return self._page(request, found[::-1] if request.query.get("sort_type") == "ByCreateTimeDesc" else found)

    @route("GET", _MESSAGES + "/{message_id}")
    def _get(self, _request, identity):
        return _ok(data={"items": [self._message(identity)]})

    @route("POST", _MESSAGES)
    def _send(self, request):
        return self._send_once(request, {"chat_id": request.body["receive_id"]}[request.query["receive_id_type"]])

    @route("POST", _MESSAGES + "/{message_id}/reply")
    def _reply(self, request, identity):
        return self._send_once(request, self._message(identity)["chat_id"], parent_id=identity)
