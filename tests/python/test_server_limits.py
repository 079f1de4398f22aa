"""`forevec serve`: access control, size limits, overload and slow clients."""

import json
import re
import resource
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest

from serving import format_post_request, read_response, serve, wait_until
from soak import APIS, run_soak_test
from tiny import copy_with_nan

API_KEY = "k3y-of-the-test"
QUEUE_TOKENS = 900_000
BODY_LIMIT = 8 << 20


@pytest.fixture(scope="module")
def start_server(executable_path, environment, tiny_model):
    def run(*options, model=tiny_model, **variables):
        return serve(executable_path, "-m", model, *options, environment=environment | variables)

    return run


@pytest.fixture(scope="module")
def server(start_server):
    # One prompt per text, so that a text's token count is about its length.
    with start_server(
        f"--max-queue-tokens={QUEUE_TOKENS}", "--template=one-word"
    ) as running_server:
        yield running_server
        assert running_server.stop() == running_server.startup_log


@pytest.fixture(scope="module", autouse=True)
def stalled_connection(server):
    """Opened at module start, so that its 10 s timeout elapses during the other tests."""
    with server.send(format_post_request("/embed", b"{", length=99)) as connection:
        yield connection


@pytest.mark.parametrize(("header_count", "status"), [(4, 200), (5, 400)])
def test_headers_are_limited_to_32_kib(server, header_count, status):
    headers = {f"X-{index}": "a" * 7000 for index in range(header_count)}
    assert server.get("/health", **headers).status == status


def test_truncation_options_in_two_objects_are_rejected(server):
    body = {"inputs": "a", "truncation_direction": "left", "parameters": {"truncate": True}}
    response = server.post("/embed", body)
    assert 400 <= response.status < 500
    assert b"together" in response.body


def generate_long_texts(count):
    """Returns `count` texts of about 2,000 tokens, with distinct prefixes."""
    return [f"{number} " + "z" * 1990 for number in range(count)]


def start_bulk_request(server, count):
    connection = server.send(format_post_request("/embed", {"inputs": generate_long_texts(count)}))
    wait_until(lambda: server.metric("forevec_queue_tokens") > 0)
    return connection


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--port=0", "--api-key", ""], "API key must be"),
        (["--port=0", "--api-key=a", "--no-auth"], "drop one"),
        (["--port=0", "--allow-origin=obsidian.md"], "SCHEME://HOST"),
        (["--port=0", "--allow-host=http://a.test"], "host name"),
        (["--port=65536"], "65535"),
        (["--port=0", "--alias=service"], "name and an instruction"),
    ],
)
def test_invalid_options_are_rejected_before_model_load(forevec, tmp_path, options, message):
    assert message in forevec("serve", "-m", tmp_path, *options, status=2).stderr


def test_duplicate_served_name_is_rejected(forevec, tiny_model):
    options = ["-m", tiny_model, "--port=0", "--served-name=a", "--alias=a=Why?"]
    assert "twice" in forevec("serve", *options, status=2).stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_port_in_use_is_reported(server, forevec, tiny_model, host):
    options = ["-m", tiny_model, f"--host={host}", f"--port={server.port}"]
    assert "already in use" in forevec("serve", *options, status=2).stderr


def test_foreign_host_and_origin_are_rejected(server):
    def status(**headers):
        response = server.post("/embed", {"inputs": "a"}, **headers)
        assert "Access-Control-Allow-Origin" not in response.headers
        return response.status

    for host in ["localhost", "LOCALHOST:1", "127.0.0.1:1", "[::1]:1"]:
        assert status(Host=host) == 200
    for host in ["site.test", "127.0.0.1.site.test", "localhost.site.test:1", "[", ""]:
        assert status(Host=host) == 403
    assert status(Origin=server.url) == 200
    assert status(Origin="http://site.test") == status(Origin="null") == 403


def test_allow_lists_admit_only_listed_origins_and_hosts(start_server):
    origin = "app://obsidian.md"
    with start_server(f"--allow-origin={origin}", "--allow-host=own.test") as server:
        body = {"inputs": "a"}
        response = server.post("/embed", body, Origin=origin, Host="Own.test:8080")
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, origin)
        for header, value, option in [
            ("Origin", f"{origin}.site.test", "--allow-origin"),
            ("Host", "own.test.site.test", "--allow-host"),
        ]:
            response = server.post("/embed", body, **{header: value})
            assert response.status == 403
            assert option in response.json["error"]
            assert "Access-Control-Allow-Origin" not in response.headers


def test_api_key_is_required_and_key_and_texts_are_not_logged(start_server):
    with start_server(FOREVEC_API_KEY=API_KEY) as server:
        body = {"input": "private words", "inputs": "private words"}
        for api in APIS:
            assert server.post(api.path, body).status == 401
            assert server.post(api.path, body, Authorization=f"bearer {API_KEY}").status == 200
        for invalid_header in [
            API_KEY,
            "Bearer",
            f"Bearer {API_KEY[:-1]}",
            f"Bearer {API_KEY * 2}",
            f"Basic {API_KEY}",
        ]:
            assert server.post("/embed", body, Authorization=invalid_header).status == 401
        invalid_body = {"inputs": {"private words": 1}}
        assert server.post("/embed", invalid_body, Authorization=f"Bearer {API_KEY}").status == 422
        for path in ["/metrics", "/info", "/v1/models", "/api/tags"]:
            assert server.get(path).status == 401
        assert server.get("/health").status == 200
        log = server.stop()
    assert API_KEY not in log
    assert "private" not in log


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (lambda: b" " * (BODY_LIMIT + 1), 413, "8388608 bytes"),
        (lambda: b"[" * 100_000, 400, "nested"),
        (lambda: b"[]", 400, "object"),
        (lambda: b'{"input": "\xff"}', 400, "UTF-8"),
        (lambda: {"input": ["a"] * 2049}, 413, "2048"),
        (lambda: {"input": ["a", "a" * (2**20 + 1)]}, 413, "input 1 has more than 1048576"),
        (lambda: {"input": [1] * 131_073}, 413, "131072"),
        (
            lambda: {"input": [[58040] * 40_000] * 2},
            413,
            "decode to more than",
        ),  # An id for 128 spaces.
        (lambda: {"input": [-1]}, 400, "cl100k"),
        (lambda: {"input": "a", "instruction": "a" * 20_000}, 413, "16384"),
        (lambda: {"input": generate_long_texts(460)}, 413, "--max-queue-tokens"),
    ],
)
def test_oversized_or_malformed_request_is_rejected(server, body, status, message):
    response = server.post("/v1/embeddings", body())
    assert response.status == status
    assert message in response.json["error"]["message"]


def test_body_is_parsed_as_json_for_any_content_type_or_chunking(server):
    body = json.dumps({"inputs": "a"}).encode().ljust(BODY_LIMIT)
    for content_type in ["application/x-www-form-urlencoded", "multipart/form-data; boundary=x"]:
        assert server.post("/embed", body, **{"Content-Type": content_type}).status == 200
    for chunks, status in [([body], 200), ([body, b" " * 100_000], 413)]:
        with server.client() as client:
            client.request("POST", "/embed", iter(chunks))
            assert client.getresponse().status == status


def test_rejected_body_is_not_parsed_as_next_request(server):
    inner_request = format_post_request("/embed", {"inputs": "a"})
    with server.send(format_post_request("/nowhere", inner_request)) as connection:
        assert read_response(connection).status == 404
        assert connection.recv(1) == b""


def test_overload_rejects_bulk_but_serves_queries_and_health(server):
    initial_token_count = server.metric("forevec_batch_tokens_total")
    with start_bulk_request(server, 440):
        for api in APIS:
            response = server.post(api.path, {api.field: generate_long_texts(20)})
            assert (response.status, response.headers["Retry-After"]) == (api.overload_status, "1")
        assert server.post("/embed", {"inputs": "a query"}).status == 200
        assert server.get("/health").status == 200
        assert server.metric("forevec_queue_tokens") > 800_000

    # Closing the connection cancels its queued work.
    wait_until(lambda: server.metric('forevec_requests_total{route="/embed",status="499"}'))
    assert server.metric("forevec_queue_tokens") == 0
    assert server.metric("forevec_batch_tokens_total") - initial_token_count < 800_000


@pytest.fixture
def raised_descriptor_limit():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 12_000:
        pytest.skip("the hard limit on open files is under 12,000")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.usefixtures("raised_descriptor_limit")
def test_1500_concurrent_requests_all_succeed(server):
    requests = [
        format_post_request("/api/embed", {"input": f"chunk {index}"}) for index in range(1500)
    ]
    with ExitStack() as stack:
        # No request is complete until all of them have begun.
        connections = [stack.enter_context(server.send(data[:-1])) for data in requests]
        for connection, data in zip(connections, requests, strict=True):
            connection.sendall(data[-1:])
        responses = [read_response(connection) for connection in connections]
    assert {response.status for response in responses} == {200}
    assert responses[-1].json["embeddings"] == server.post("/embed", {"inputs": "chunk 1499"}).json


@pytest.mark.usefixtures("raised_descriptor_limit")
def test_health_answers_beside_10000_idle_connections(start_server):
    with start_server() as server, ExitStack() as stack:
        connections = [stack.enter_context(server.send(b"")) for _ in range(10_000)]
        assert server.get("/health").status == 200
        assert psutil.Process(server.process.pid).num_threads() < 100 + psutil.cpu_count()
        connections[-1].sendall(format_post_request("/embed", {"inputs": "a"}))
        assert read_response(connections[-1]).status == 200


def test_new_connection_replaces_oldest_idle_one_at_descriptor_limit(
    executable_path, environment, tiny_model, tmp_path
):
    launcher = tmp_path / "forevec"
    launcher.write_text(f'#!/bin/sh\nulimit -n 128\nexec "{executable_path}" "$@"\n')
    launcher.chmod(0o755)
    with serve(launcher, "-m", tiny_model, environment=environment) as server, ExitStack() as stack:
        connections = [stack.enter_context(server.send(b"")) for _ in range(150)]
        start_time = time.monotonic()
        assert server.get("/health").status == 200
        assert time.monotonic() - start_time < 10  # Idle connections time out after 15 s.
        assert connections[0].recv(1) == b""


def test_connection_is_reused_after_idle_period(server):
    with server.send(b"") as connection:
        for _ in range(3):
            time.sleep(0.1)
            connection.sendall(format_post_request("/embed", {"inputs": "a"}))
            assert read_response(connection).status == 200


@pytest.mark.parametrize("text_count", [1, 20])
def test_half_closed_client_gets_normal_reply(server, text_count):
    with server.send(
        format_post_request("/embed", {"inputs": generate_long_texts(text_count)})
    ) as connection:
        connection.shutdown(socket.SHUT_WR)
        response = read_response(connection)
    assert (response.status, len(response.json)) == (200, text_count)


def test_ollama_accepts_more_inputs_and_tokens_than_the_queue_holds(start_server):
    texts = [f"text {index}" for index in range(2049)]
    with start_server("--precision=int8", "--template=plain", "--max-queue-tokens=2000") as server:
        response = server.post("/api/embed", {"input": texts})
        assert response.status == 200
        assert response.json["prompt_eval_count"] > 2000
        expected = server.post("/embed", {"inputs": texts[::32]}).json
        assert response.json["embeddings"][::32] == expected
        body = {"input": [*texts, "z" * 3000], "truncate": False}
        assert server.post("/api/embed", body).json["error"].startswith("input 2049: ")


def test_concurrent_large_tokenize_requests_stay_within_memory_budget(start_server):
    body = json.dumps({"inputs": "the food was cold, and slow. " * 35_000}).encode()
    with start_server() as server, ThreadPoolExecutor(32) as pool:
        process = psutil.Process(server.process.pid)
        initial_bytes = process.memory_info().rss
        statuses = set(pool.map(lambda _: server.post("/tokenize", body).status, range(32)))
        assert 200 in statuses
        assert statuses <= {200, 429}
        status_lines = Path(f"/proc/{process.pid}/status").read_text()
        peak_kilobytes = int(re.search(r"VmHWM:\s+(\d+)", status_lines)[1])
        assert peak_kilobytes < 2**20
        wait_until(lambda: process.memory_info().rss - initial_bytes < 200 * 2**20)


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT])
def test_stop_signal_drains_pending_requests(start_server, stop_signal):
    with (
        start_server() as server,
        server.send(b"") as idle_connection,
        start_bulk_request(server, 30) as bulk_connection,
    ):
        server.process.send_signal(stop_signal)
        assert len(read_response(bulk_connection).json) == 30
        assert idle_connection.recv(1) == b""
        assert server.process.wait(timeout=10) == 0


def test_nan_input_fails_only_its_own_request(start_server, tiny_model, tmp_path):
    model = copy_with_nan(tiny_model, tmp_path / "model", "~")
    with start_server("--precision=f32", model=model) as server, start_bulk_request(server, 100):
        expected_vectors = server.post("/embed", {"inputs": "fine"}).json
        with ExitStack() as stack:
            requests = [
                format_post_request("/embed", {"inputs": text}) for text in ["fine", "fine~"] * 20
            ]
            connections = [stack.enter_context(server.send(data)) for data in requests]
            responses = [read_response(connection) for connection in connections]
    assert [response.status for response in responses] == [200, 422] * 20
    for response in responses[::2]:
        np.testing.assert_allclose(response.json, expected_vectors, atol=1e-5)


def test_soak_keeps_memory_stable(executable_path, environment, tiny_model):
    result = run_soak_test(executable_path, tiny_model, 3200, environment)
    assert result.counts["query 200"] > 2000
    assert result.is_memory_stable, result.megabytes


def test_stalled_client_times_out(stalled_connection):
    assert read_response(stalled_connection).status == 408
    assert stalled_connection.recv(1) == b""
