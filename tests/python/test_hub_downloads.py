"""Retries, resumption, checksums, locks and environment variables of downloads from a mock hub."""

import hashlib
import os
import select
import signal
import socket
import ssl
import subprocess
import sys
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from filelock import FileLock

from mock_hub import Handler, MockHub, Server, compute_etag, deny_request
from serving import wait_until

WEIGHTS_FILE = "model.safetensors"


@pytest.fixture(scope="module")
def files(tiny_model):
    return {path.name: path.read_bytes() for path in tiny_model.iterdir()}


@pytest.fixture
def hub(files):
    with MockHub() as hub:
        hub.publish(files)
        yield hub


@pytest.fixture
def variables(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": hub.hub.url}


@pytest.fixture
def download_model(executable_path, variables, tmp_path):
    """Loads a/b with only `variables` and `changes` in the environment, and returns stderr."""

    def run_info(status=0, **changes):
        environment = {name: value for name, value in (variables | changes).items() if value}
        process = subprocess.run(
            [executable_path, "info", "-m", "a/b"],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert process.returncode == status, process.stderr
        return process.stderr

    return run_info


def read_cached_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("snapshots/*/*")}


def get_blob_path(directory, files):
    return directory / "hf/hub/models--a--b/blobs" / compute_etag(WEIGHTS_FILE, files[WEIGHTS_FILE])


def intercept_bodies(server, *transforms):
    """Applies each transform to one response that has a file's content, in order."""
    pending_transforms = list(transforms)

    def intercept(method, path, response):
        has_content = method == "GET" and response[0] in (200, 206) and "/api/" not in path
        return (
            pending_transforms.pop(0)(*response) if has_content and pending_transforms else response
        )

    server.intercept = intercept


def truncate_body(status, headers, body):
    return status, headers | {"Content-Length": len(body)}, body[: len(body) * 9 // 10]


def stall_body(status, headers, body):
    return truncate_body(status, headers | {"X-Stall": "1"}, body)


def corrupt_body(status, headers, body):
    return status, headers, body[:-1] + bytes([body[-1] ^ 1])


@pytest.mark.parametrize(
    ("method", "path_suffix", "make_headers"),
    [
        ("GET", "/revision/main", lambda: {"Retry-After": "2"}),
        ("HEAD", "/config.json", lambda: {"Retry-After": formatdate(time.time() + 3, usegmt=True)}),
        ("GET", WEIGHTS_FILE, lambda: {"RateLimit": '"resolvers";r=0;t=2'}),
    ],
    ids=["seconds", "date", "ratelimit"],
)
def test_rate_limited_request_is_retried_once_after_the_given_delay(
    hub, download_model, files, tmp_path, method, path_suffix, make_headers
):
    request_times = []

    def limit_rate(request_method, path, response):
        if request_method != method or not path.endswith(path_suffix):
            return response
        request_times.append(time.monotonic())
        return (
            (429, make_headers(), b"") if request_times[-1] < request_times[0] + 1.5 else response
        )

    hub.hub.intercept = limit_rate
    download_model()
    assert len(request_times) == 2
    assert read_cached_files(tmp_path) == files


@pytest.mark.parametrize(("delay", "request_count"), [("0", 6), ("3600", 1)])
def test_persistent_rate_limit_fails_with_its_status(hub, download_model, delay, request_count):
    hub.hub.intercept = lambda *_: (429, {"Retry-After": delay}, b"")
    assert "HTTP status 429" in download_model(status=1)
    assert len(hub.hub.requests) == request_count


@pytest.mark.parametrize("interruption", [truncate_body, stall_body])
def test_interrupted_download_resumes_at_the_missing_byte(
    hub, download_model, files, tmp_path, interruption
):
    intercept_bodies(hub.storage, interruption, lambda *_: (503, {}, b""))
    download_model(HF_HUB_DOWNLOAD_TIMEOUT="1")
    offset = len(files[WEIGHTS_FILE]) * 9 // 10
    assert hub.range_starts == [0, offset, offset]
    assert read_cached_files(tmp_path) == files


def test_retry_count_resets_when_download_progresses(hub, download_model, files, tmp_path):
    def send_one_kilobyte(status, headers, body):
        return status, headers | {"Content-Length": len(body)}, body[:1000]

    intercept_bodies(hub.storage, *[send_one_kilobyte] * 7)
    download_model()
    assert hub.range_starts == list(range(0, 8000, 1000))
    assert read_cached_files(tmp_path) == files


def test_server_without_ranges_restarts_the_file(hub, download_model, files, tmp_path):
    hub.supports_ranges = False
    intercept_bodies(hub.storage, truncate_body)
    download_model()
    assert len(hub.range_starts) == 2
    assert read_cached_files(tmp_path) == files


def test_next_run_resumes_after_ctrl_c_during_a_stall(
    hub, download_model, variables, files, tmp_path
):
    intercept_bodies(hub.storage, stall_body)
    partial_path = Path(f"{get_blob_path(tmp_path, files)}.incomplete")
    offset = len(files[WEIGHTS_FILE]) * 9 // 10
    command = [sys.executable, "-c", "import forevec; forevec.Embedder('a/b')"]
    environment = variables | {"PYTHONPATH": os.environ["PYTHONPATH"]}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: partial_path.exists() and partial_path.stat().st_size == offset)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=15)[1]
    assert WEIGHTS_FILE not in read_cached_files(tmp_path)
    download_model()
    assert hub.range_starts == [0, offset]
    assert read_cached_files(tmp_path) == files


@pytest.mark.parametrize(("server", "name"), [("storage", WEIGHTS_FILE), ("hub", "config.json")])
def test_checksum_mismatch_is_not_cached(hub, download_model, files, tmp_path, server, name):
    intercept_bodies(getattr(hub, server), corrupt_body, corrupt_body)
    error = download_model(status=1)
    assert f"cannot download {name}" in error
    assert f"not {compute_etag(name, files[name])}" in error
    cached_blobs = {path.read_bytes() for path in tmp_path.rglob("blobs/*")}
    assert cached_blobs <= set(files.values())
    download_model()
    assert read_cached_files(tmp_path) == files


@pytest.mark.parametrize(
    ("suffix", "size_change"),
    [("", 0), (".incomplete", -9), (".incomplete", 0), (".incomplete", 9)],
)
def test_corrupt_stale_blob_is_downloaded_again(
    download_model, files, tmp_path, suffix, size_change
):
    stale_blob = Path(f"{get_blob_path(tmp_path, files)}{suffix}")
    stale_blob.parent.mkdir(parents=True)
    stale_blob.write_bytes(bytes(len(files[WEIGHTS_FILE]) + size_change))
    download_model()
    assert read_cached_files(tmp_path) == files


@pytest.mark.parametrize("algorithm", ["sha1", "md5"])
def test_mirror_with_another_kind_of_etag_is_accepted(
    hub, download_model, files, tmp_path, algorithm
):
    def replace_etag(method, path, response):
        status, headers, body = response
        return status, headers | {"ETag": f'W/"{hashlib.new(algorithm, body).hexdigest()}"'}, body

    hub.hub.intercept = replace_etag
    download_model()
    assert read_cached_files(tmp_path) == files


def test_etag_that_is_a_path_is_rejected(hub, download_model):
    hub.hub.intercept = lambda method, path, response: (200, {"ETag": "../x"}, response[2])
    assert 'its ETag "../x"' in download_model(status=1)


def test_download_waits_for_huggingface_hub_lock_and_uses_its_blob(
    executable_path, hub, variables, files, tmp_path
):
    blob = get_blob_path(tmp_path, files)
    lock = FileLock(tmp_path / "hf/hub/.locks/models--a--b" / f"{blob.name}.lock")
    lock.acquire()
    command = [executable_path, "info", "-m", "a/b"]
    with subprocess.Popen(command, env=variables | {"HF_HUB_DOWNLOAD_TIMEOUT": "1"}) as process:
        try:
            wait_until(lambda: any(path.endswith(WEIGHTS_FILE) for _, path, _ in hub.hub.requests))
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(timeout=2)
            blob.write_bytes(files[WEIGHTS_FILE])
        finally:
            lock.release()
    assert process.returncode == 0
    assert hub.storage.requests == []
    assert read_cached_files(tmp_path) == files


def test_renamed_gated_repository_receives_the_token(hub, download_model, files, tmp_path):
    def redirect_old_name(path, headers):
        if "/new/" not in path:
            return 307, {"Location": f"/new{path}"}, b""
        return hub.handle_request(path, headers)

    hub.token, hub.hub.route = "test-token", redirect_old_name
    download_model(HF_TOKEN="test-token")
    assert read_cached_files(tmp_path) == files


def test_token_is_read_from_the_files_of_hf_auth_login(hub, download_model, tmp_path):
    hub.token = "test-token"
    (tmp_path / "token").write_text("test-token\n")
    assert "is gated" in download_model(status=2)
    options = {"HF_HOME": "~", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert "is gated" in download_model(status=2, **options)
    download_model(HF_HOME="~")
    download_model(HF_TOKEN_PATH="~/token")


@pytest.mark.parametrize("disable_xet", [None, "1"])
def test_xet_file_is_downloaded_over_http(hub, download_model, files, tmp_path, disable_xet):
    def add_xet_headers(method, path, response):
        if "xet-read-token" in path:
            return deny_request(method, path, response)
        status, headers, body = response
        route = f"{hub.hub.url}/api/models/a/b/xet-read-token/main"
        xet = {"X-Xet-Hash": "1" * 64, "X-Xet-Refresh-Route": route}
        return status, headers | (xet if path.endswith(WEIGHTS_FILE) else {}), body

    hub.hub.intercept = add_xet_headers
    download_model(HF_HUB_DISABLE_XET=disable_xet)
    assert read_cached_files(tmp_path) == files


def test_transformers_offline_forbids_requests(hub, download_model):
    assert "TRANSFORMERS_OFFLINE is set" in download_model(status=2, TRANSFORMERS_OFFLINE="1")
    assert hub.hub.requests == []
    download_model(TRANSFORMERS_OFFLINE="1", HF_HUB_OFFLINE="0")


@pytest.mark.parametrize(
    "changes",
    [
        {"HF_HOME": "~/hf"},
        {"HF_HOME": "$HOME/${PART}-$UNSET_NAME", "PART": "x"},
        {"HF_HOME": None},
        {"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg"},
        {"HUGGINGFACE_HUB_CACHE": "~/old"},
        {"HUGGINGFACE_HUB_CACHE": "~/old", "HF_HUB_CACHE": "~/new"},
    ],
    ids=str,
)
def test_cache_directory_matches_huggingface_hub(download_model, variables, tmp_path, changes):
    script = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE, end='')"
    environment = {name: value for name, value in (variables | changes).items() if value}
    expected = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    download_model(**changes)
    assert list(tmp_path.rglob("models--a--b/blobs")) == [Path(expected, "models--a--b/blobs")]


def test_snapshot_holds_regular_files_when_symlinks_are_disabled(download_model, files, tmp_path):
    download_model(HF_HUB_DISABLE_SYMLINKS="1")
    assert [path for path in tmp_path.rglob("*") if path.is_symlink()] == []
    assert read_cached_files(tmp_path) == files


@pytest.fixture
def tls_hub(files, tmp_path):
    """A hub with a self-signed certificate, which is in certificate.pem."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    arguments = [*command.split(), "-out", certificate, "-keyout", key]
    subprocess.run(arguments, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with MockHub(context) as hub:
        hub.publish(files)
        yield hub


def test_certificate_is_trusted_only_through_ssl_cert_file(
    tls_hub, download_model, files, tmp_path
):
    assert "certificate" in download_model(status=1, HF_ENDPOINT=tls_hub.hub.url).lower()
    assert tls_hub.hub.requests == []
    download_model(HF_ENDPOINT=tls_hub.hub.url, SSL_CERT_FILE="certificate.pem")
    assert read_cached_files(tmp_path) == files


def test_https_proxy_receives_only_https_requests_outside_no_proxy(
    tls_hub, download_model, tmp_path
):
    class TunnelHandler(Handler):
        def do_CONNECT(self):  # noqa: N802
            self.server.requests.append(self.path)
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(tls_hub.hub.server_address) as upstream:
                peers = {self.connection: upstream, upstream: self.connection}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                    peers[source].sendall(data)

    proxy = Server(None, TunnelHandler)
    options = {"HF_ENDPOINT": tls_hub.hub.url, "SSL_CERT_FILE": "certificate.pem"}
    try:
        download_model(HTTPS_PROXY=proxy.url, NO_PROXY="127.0.0.1", HF_HOME="direct", **options)
        assert proxy.requests == []
        download_model(HTTPS_PROXY=proxy.url, **options)
        assert set(proxy.requests) == {tls_hub.hub.url.removeprefix("https://")}
    finally:
        proxy.stop()
