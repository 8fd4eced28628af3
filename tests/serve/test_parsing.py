"""A connection's parsing, with no socket, so that a test chooses where each read ends."""

import asyncio
import itertools
from unittest.mock import Mock

import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from kcnn.serve.connections import MAX_HEAD_BYTES, MAX_HEADERS, Connection

POST = b"POST /a%20b?c HTTP/1.1\r\nHost: a\r\n"
OFFER = b"Connection: Upgrade\r\nUpgrade: h2c\r\n"
bodies = st.lists(st.sampled_from([b"\r\n", b"\r", b"\n", b"0", POST]), max_size=5).map(b"".join)


@st.composite
def requests(draw):
    head = POST + draw(st.sampled_from([b"", OFFER]))
    if draw(st.booleans()):
        body = draw(bodies)
        return head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in draw(st.lists(bodies.filter(len), max_size=2)))
    return head + b"Transfer-Encoding: chunked\r\n\r\n%b0\r\n%b\r\n" % (
        chunks,
        draw(st.sampled_from([b"", b"T: u\r\n"])),
    )


def serve(protocol, data, cuts=()):
    """Return the requests that an app gets and the bytes of its replies, if `data` arrives in reads cut at `cuts`."""
    seen, transport = [], Mock(**{"get_extra_info.return_value": None, "is_closing.return_value": False})

    async def app(scope, receive, send):
        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        headers = [header for header in scope["headers"] if header[0] != b"upgrade"]
        seen.append((scope["path"], scope["query_string"], headers, b"".join(m.get("body", b"") for m in messages)))
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"1")]})
        await send({"type": "http.response.body", "body": b"%d" % len(seen)})

    async def feed():
        config = uvicorn.Config(app, http=protocol, ws="none", log_config=None, lifespan="off", proxy_headers=False)
        connection, ends = protocol(config, ServerState(), {}), sorted({0, len(data), *(n % len(data) for n in cuts)})
        connection.connection_made(transport)
        for start, end in itertools.pairwise(ends):
            connection.data_received(data[start:end])
            assert not getattr(connection, "pipeline", None), "a request was parsed before its turn"
        for _ in range(20):
            await asyncio.sleep(0)

    asyncio.run(feed())
    return seen, b"".join(call.args[0] for call in transport.write.call_args_list)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(requests(), min_size=1, max_size=3), st.lists(st.integers(0, 999), max_size=9))
def test_requests_are_those_that_h11_finds_wherever_the_reads_end(sent, cuts):
    expected = serve(H11Protocol, data := b"".join(sent))
    assert len(expected[0]) == len(sent)
    assert serve(Connection, data, cuts) == expected


@pytest.mark.parametrize("cut", range(1, 4))
def test_a_blank_line_may_span_two_reads(cut):
    request = POST + OFFER + b"Content-Length: 1\r\n\r\na"
    seen, _ = serve(Connection, request * 2, [len(request) - 1 - cut])
    assert [body for *_, body in seen] == [b"a", b"a"]


def test_each_head_may_reach_the_limits_but_not_pass_them():
    long = (POST + b"A: ").ljust(MAX_HEAD_BYTES - 4, b"b") + b"\r\n\r\n"
    many = POST + b"A: b\r\n" * (MAX_HEADERS - 1) + b"\r\n"
    for head, addition in ((long, b"A:  "), (many, b"A: b\r\nA: ")):
        seen, replies = serve(Connection, head * 2 + head.replace(b"A: ", addition, 1))
        assert (len(seen), replies.count(b"HTTP/1.1 200"), replies.count(b"HTTP/1.1 400")) == (2, 2, 1)


@pytest.mark.parametrize(
    "head",
    [
        POST.replace(b"Host: a\r\n", b""),
        POST + b"\n",
        POST + b"Content-Length: 1\r\nContent-Length: 2\r\n",
        POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n",
        POST + OFFER + b"Transfer-Encoding: gzip\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n",
    ],
    ids=["no host", "bare line feed", "two lengths", "a length and chunks", "unknown coding", "HTTP/2"],
)
def test_a_request_with_no_certain_meaning_is_refused(head):
    _, replies = serve(Connection, head + b"\r\n")
    assert replies.startswith(b"HTTP/1.1 400") and replies.count(b"HTTP/1.1 ") == 1


def test_stopping_does_not_wait_for_a_refused_client_to_finish_sending():
    transport = Mock(**{"get_extra_info.return_value": None, "is_closing.return_value": False})

    async def refuse_and_stop():
        config = uvicorn.Config(lambda scope, receive, send: None, ws="none", log_config=None, interface="asgi3")
        connection = Connection(config, ServerState(), {})
        connection.connection_made(transport)
        connection.data_received(POST + b"Bad Header: 1\r\n\r\n")
        assert transport.write_eof.called and not transport.abort.called
        connection.shutdown()

    asyncio.run(refuse_and_stop())
    assert transport.abort.called
