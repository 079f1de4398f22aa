"""A Hugging Face hub on the loopback interface, with a second server for its large files."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


def compute_sha1(content):
    return hashlib.sha1(content).hexdigest()


def compute_etag(name, content):
    """Returns the hub's ETag: the SHA-256 of a large file, otherwise the Git blob id."""
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return compute_sha1(b"blob %d\0" % len(content) + content)


class Server(ThreadingHTTPServer):
    """Responds with `route(path, headers)` and records each request's method, path and token.

    If set, `intercept(method, path, response)` returns a replacement response.
    """

    def __init__(self, route, handler=None, tls_context=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.route = route
        self.intercept = None
        self.requests = []
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, token = unquote(urlsplit(self.path).path), self.headers["Authorization"]
        self.server.requests.append((self.command, path, token))
        response = self.server.route(path, self.headers)
        if self.server.intercept:
            response = self.server.intercept(self.command, path, response)
        status, headers, body = response
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
            if headers.get("X-Stall"):
                self.rfile.read()  # Until the client disconnects.

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


class MockHub:
    """Serves a single repository, a/b."""

    def __init__(self, tls_context=None):
        self.commits = {}
        self.refs = {}
        self.blobs = {}
        self.token = None  # If set, the repository is gated.
        self.range_starts = []  # The first byte of each request for a large file.
        self.supports_ranges = True
        self.hub = Server(self.handle_request, tls_context=tls_context)
        self.storage = Server(self.serve_blob)
        # huggingface_hub distinguishes the two servers only by host name.
        self.storage_host = "localhost"

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.hub.stop()
        self.storage.stop()

    def publish(self, files, ref="main"):
        files = {
            name: content if isinstance(content, bytes) else json.dumps(content).encode()
            for name, content in files.items()
        }
        commit = compute_sha1(repr(files).encode())
        self.commits[commit], self.refs[ref] = files, commit
        self.blobs |= {compute_sha1(content): content for content in files.values()}
        return commit

    def handle_request(self, path, request_headers):
        if "/a/b/" not in path + "/":
            return 401, {}, b""
        kind, _, remainder = path.partition("/a/b")[2].lstrip("/").partition("/")
        revision, _, file = remainder.partition("/") if kind == "resolve" else (remainder, "", "")
        commit = self.refs.get(revision or "main", revision)
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if kind == "tree":
            tree = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(content),
                    "oid": compute_etag("", content),
                }
                for name, content in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        if kind != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return 200, {}, json.dumps({"id": "a/b", "sha": commit, "siblings": siblings}).encode()
        if self.token and request_headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        content, headers = files[file], {"X-Repo-Commit": commit}
        etag = f'"{compute_etag(file, content)}"'
        if not file.endswith(".safetensors"):
            return 200, headers | {"ETag": etag}, content
        headers |= {"X-Linked-Etag": etag, "X-Linked-Size": len(content)}
        storage_url = f"http://{self.storage_host}:{self.storage.server_port}"
        location = f"{storage_url}/redirect/{compute_sha1(content)}"
        return 302, headers | {"Location": location}, b""

    def serve_blob(self, path, request_headers):
        if path.startswith("/redirect/"):
            return 302, {"Location": path.removeprefix("/redirect")}, b""
        content = self.blobs[path[1:]]
        start = int(request_headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.range_starts.append(start)
        if start == 0 or not self.supports_ranges:
            return 200, {}, content
        content_range = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return 206, {"Content-Range": content_range}, content[start:]


def deny_request(method, path, response):
    return 403, {}, b"<html>The signature has expired.</html>"
