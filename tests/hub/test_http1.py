"""How requests are read and responses framed, on a real socket."""

import tracemalloc

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz.targets.http_requests import check, read
from gatepost.daemon.hub.http1.requests import HEAD_BYTES, HEAD_FIELDS, End, Requests
from tests.hub.served import client, serving, until_closed, upgrade

POST = b"POST / HTTP/1.1\r\nHost: x\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n"
LAST = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n"
SCRIPTED = b"GET /scripted HTTP/1.1\r\nHost: x\r\n\r\n"


def start(status=200, **headers):
    fields = [(name.replace("_", "-").encode(), value) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": fields}


def body(data, more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}


async def exchange(site, data):
    return await until_closed(await site.dial(data))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(["GET", "POST", "PUT", "DELETE", "OPTIONS"]),
    st.from_regex(rb"/[!-~]{0,20}", fullmatch=True),
    st.lists(
        st.tuples(
            st.from_regex(rb"X-[A-Za-z]{1,5}", fullmatch=True),
            st.from_regex(rb"([!-~\x80-\xff]+( [!-~]+)?)?", fullmatch=True),
        ),
        max_size=4,
    ),
    st.lists(st.binary(min_size=1, max_size=20), max_size=3),
    st.booleans(),
)
def test_what_another_client_writes_is_read_whole_wherever_it_is_cut(method, target, headers, parts, chunked):
    content, writer = b"".join(parts), h11.Connection(h11.CLIENT)
    framing = ("Transfer-Encoding", "chunked") if chunked else ("Content-Length", str(len(content)))
    request = h11.Request(method=method, target=target, headers=[("Host", "x"), *headers, framing])
    data = b"".join(map(writer.send, [request, *(h11.Data(part) for part in parts), h11.EndOfMessage()])) * 2
    found = [(head.target, head.headers, content, end) for head, content, end in read(data, 3) if head]
    assert found == [(target, list(request.headers), content, End.OF_BODY)] * 2
    check(data)


@pytest.mark.parametrize(
    ("status", "request_"),
    [
        (400, POST + CHUNKED + b"Content-Length: 5\r\n\r\n0\r\n\r\n"),
        (400, POST + b"Content-Length: 0\r\nContent-Length: 5\r\n\r\n"),
        (400, POST + b"Content-Length: " + b"0" * 5000 + b"\r\n\r\n"),
        (400, POST + b"Transfer-Encoding: gzip\r\n" + CHUNKED + b"\r\n0\r\n\r\n"),
        (400, POST + b"Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n"),
        (400, POST + CHUNKED + b"\r\n1\r\nab\r\n0\r\n\r\n"),
        (400, POST + b"X: a\nContent-Length: 5\r\n\r\n"),
        (400, POST + b"Host: y\r\n\r\n"),
        (400, POST + CHUNKED + b"\r\n0\r\nConnection: close\r\n\r\n"),
        (400, b"GET / HTTP/1.1\r\n\r\n"),
        (400, b"GET /\xff HTTP/1.1\r\nHost: x\r\n\r\n"),
        (431, POST + b"X:\r\n" * HEAD_FIELDS + b"\r\n"),
        (501, POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
        (501, b"POST / HTTP/1.0\r\n" + CHUNKED + b"\r\n0\r\n\r\n"),
        (501, b"CONNECT x:1 HTTP/1.1\r\nHost: x\r\n\r\n"),
        (505, b"GET / HTTP/2.0\r\nHost: x\r\n\r\n"),
    ],
    ids=range(16),
)
async def test_a_request_that_could_be_read_two_ways_is_refused_with_all_behind_it(status, request_):
    async with serving() as site:
        answer = await exchange(site, POST + b"\r\n" + request_ + LAST)
    assert [part[:3] for part in answer.split(b"HTTP/1.1 ")] == [b"", b"200", b"%d" % status]
    assert site.logs == []


@pytest.mark.parametrize("opening", [POST + b"X: ", POST + CHUNKED + b"\r\n0\r\nX: ", b"GET /"], ids=range(3))
async def test_a_head_or_trailer_that_never_ends_is_refused(opening):
    async with serving() as site:
        assert (await exchange(site, opening + b"a" * 8 * HEAD_BYTES)).startswith(b"HTTP/1.1 431")
        assert (await exchange(site, POST + b"X: " + b"a" * (HEAD_BYTES - 99) + b"\r\n\r\n" + LAST)).count(
            b" 200 "
        ) == 2


def test_requests_that_wait_their_turn_are_not_parsed_yet():
    data = (POST + b"a:\r\n" * 100 + b"\r\n") * 600
    tracemalloc.start()
    try:
        next(pieces := Requests().read(data))
        assert tracemalloc.get_traced_memory()[1] < len(data)
    finally:
        tracemalloc.stop()
    assert list(pieces).count(End.OF_BODY) == 600


async def test_a_trailer_is_no_header():
    async with serving() as site:
        answer = await exchange(site, POST + CHUNKED + b"\r\n2\r\nhi\r\n0\r\nAuthorization: late\r\n\r\n" + LAST)
    assert b"\r\n\r\nhiHTTP" in answer
    assert not any(name == b"authorization" for scope in site.scopes for name, _ in scope["headers"])


@pytest.mark.parametrize("rest", [b"Content-Length: 2\r\n\r\nhi", CHUNKED + b"\r\n2\r\nhi\r\n0\r\n\r\n"], ids=range(2))
async def test_a_request_for_another_protocol_keeps_its_body(rest):
    async with serving() as site:
        answer = await exchange(site, (POST + b"Connection: Upgrade\r\nUpgrade: h2c\r\n" + rest) * 2 + LAST)
    assert (answer.count(b"\r\n\r\nhi"), answer.count(b"HTTP/1.1 200")) == (2, 3)


async def test_a_websocket_may_follow_a_request():
    async with serving() as site, await site.dial(POST + b"\r\n" + upgrade()) as stream:
        answer = b""
        while b"HTTP/1.1 101" not in answer:
            answer += await stream.receive_some()
        await stream.send_all(b"\x82\x82\0\0\0\0hi")
        assert await stream.receive_some() == b"\x82\x02hi"


async def test_a_client_that_waits_to_send_its_body_is_told_to():
    async with serving() as site:
        stream = await site.dial(POST + b"Expect: 100-Continue\r\nContent-Length: 2\r\nConnection: close\r\n\r\n")
        assert await stream.receive_some() == b"HTTP/1.1 100 \r\n\r\n"
        await stream.send_all(b"hi")
        assert (await until_closed(stream)).endswith(b"\r\n\r\nhi")


@pytest.mark.parametrize(
    ("method", "script", "content"),
    [
        ("GET", [start(), body(b"a", True), body(b"", True), body(b"b")], b"ab"),
        ("GET", [start(content_length=b"2"), body(b"a", True), body(b"b", True), body(b"")], b"ab"),
        ("HEAD", [start(content_length=b"2"), body(b"ab")], b""),
        ("HEAD", [start(), body(b"ab")], b""),
        ("GET", [start(204), body(b"")], b""),
        ("GET", [start(304, content_length=b"2"), body(b"ab")], b""),
    ],
    ids=range(6),
)
async def test_each_kind_of_response_leaves_its_connection_ready_for_the_next(method, script, content):
    async with serving() as site, client() as http:
        site.script = script
        for _ in range(2):
            answer = await http.request(method, site.url + "/scripted")
            assert (answer.status_code, answer.content) == (script[0]["status"], content)
            assert answer.headers["date"].endswith(" GMT")
    assert site.scopes[0]["client"] == site.scopes[1]["client"]


async def test_an_http_1_0_client_gets_a_stream_that_ends_with_the_connection():
    async with serving() as site:
        site.script = [start(), body(b"a", True), body(b"b")]
        answer = await exchange(site, b"GET /scripted HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    assert answer.endswith(b"connection: close\r\n\r\nab")


@pytest.mark.parametrize("value", [b"/\r\nset-cookie: a=b", b"/\nset-cookie: a=b", b"/\rset-cookie: a=b", b"/\0a"])
async def test_a_header_cannot_begin_another(value):
    async with serving() as site, client() as http:
        site.script = [start(302, location=value), body(b"")]
        answer = await http.get(site.url + "/scripted")
    assert answer.status_code == 500
    assert not {"location", "set-cookie"} & set(answer.headers)


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ([start(content_length=b"2"), body(b"a")], b"\r\n\r\na"),
        ([start(content_length=b"2"), body(b"abc")], b"content-length: 2\r\n\r\n"),
        ([start(), body(b"a", True)], b"\r\n\r\n1\r\na\r\n"),
    ],
    ids=["short", "long", "unfinished"],
)
async def test_a_response_that_goes_wrong_is_the_last_and_never_looks_whole(script, ending):
    async with serving() as site:
        site.script = script
        assert (await exchange(site, SCRIPTED + LAST)).endswith(ending)
