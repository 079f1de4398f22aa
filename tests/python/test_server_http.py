"""`forevec serve`: HTTP framing, connection reuse and thread use."""

import re
import socket
from contextlib import ExitStack

import psutil
import pytest

from serving import HOST, format_post_request, read_response, serve

BODY = b'{"inputs": "a"}'


@pytest.fixture(scope="module")
def server(executable_path, environment, tiny_model):
    with serve(executable_path, "-m", tiny_model, environment=environment) as running_server:
        yield running_server
        assert running_server.stop() == running_server.startup_log


def format_head(request_line, *headers):
    return "\r\n".join([request_line, f"Host: {HOST}", *headers, "", ""]).encode()


def read_until_closed(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_head_response_has_content_length_and_no_body(server):
    with server.send(format_head("HEAD /health?a=b HTTP/1.1", "Connection: close")) as connection:
        head, body = read_until_closed(connection).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200 OK\r\n")
    assert b"Content-Length: %d\r\n" % len(server.get("/health").body) in head
    assert body == b""


def test_pipelined_requests_are_answered_in_order(server):
    requests = [
        format_post_request("/embed", BODY),
        format_post_request("/embed", b"[]"),
        format_head("GET /health HTTP/1.0"),
    ]
    with server.send(b"".join(requests)) as connection:
        statuses = re.findall(rb"HTTP/1.1 (\d+)", read_until_closed(connection))
    assert statuses == [b"200", b"400", b"200"]


def test_expect_continue_is_answered_before_the_body(server):
    head = format_head(
        "POST /embed HTTP/1.1", "Expect: 100-continue", f"Content-Length: {len(BODY)}"
    )
    with server.send(head) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_response(connection).status == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (["Content-Length: 9000000"], 413),
        (["Content-Length: 9", "Origin: http://site.test"], 403),
        (["Content-Length: 9", "Content-Encoding: gzip"], 400),
        (["Content-Length: 9", "Transfer-Encoding: chunked"], 400),
        (["Transfer-Encoding: gzip"], 400),
    ],
)
def test_invalid_headers_are_rejected_before_the_body(server, headers, status):
    head = format_head("POST /embed HTTP/1.1", "Expect: 100-continue", *headers)
    with server.send(head) as connection:
        assert read_until_closed(connection).startswith(b"HTTP/1.1 %d " % status)


def test_truncated_body_is_rejected(server):
    with server.send(format_post_request("/embed", BODY, length=99)) as connection:
        connection.shutdown(socket.SHUT_WR)
        response = read_response(connection)
    assert response.status == 400
    assert "truncated" in response.json["error"]


def test_incomplete_requests_hold_no_threads(server):
    process = psutil.Process(server.process.pid)
    initial_thread_count = process.num_threads()
    request = format_post_request("/embed", BODY)
    with ExitStack() as stack:
        for length in [10, len(request) - 1] * 100:
            stack.enter_context(server.send(request[:length]))
        assert server.get("/health").status == 200
        assert process.num_threads() <= initial_thread_count
