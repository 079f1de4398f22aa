"""Starts `forevec serve` on loopback and sends requests to it. bench/ links to this file."""

import json
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 120


@dataclass
class Response:
    status: int
    headers: Message
    body: bytes

    @classmethod
    def from_http(cls, response: HTTPResponse) -> Self:
        return cls(response.status, response.headers, response.read())

    @property
    def json(self) -> Any:
        return json.loads(self.body)


def encode(body: object) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def format_post_request(path: str, body: object, length: int | None = None) -> bytes:
    """Returns a raw POST request, to simulate faulty clients. `length` overrides Content-Length."""
    data = encode(body)
    request_head = (
        f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length or len(data)}\r\n\r\n"
    )
    return request_head.encode() + data


def read_response(connection: socket.socket) -> Response:
    with HTTPResponse(connection) as response:
        response.begin()
        return Response.from_http(response)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)


class Client(HTTPConnection):
    """One keep-alive connection."""

    def call(self, method: str, path: str, body: object = None, **headers: str) -> Response:
        self.request(method, path, None if body is None else encode(body), headers)
        return Response.from_http(self.getresponse())


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int
    startup_log: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def client(self) -> closing[Client]:
        return closing(Client(HOST, self.port, timeout=TIMEOUT_SECONDS))

    def get(self, path: str, **headers: str) -> Response:
        with self.client() as client:
            return client.call("GET", path, **headers)

    def post(self, path: str, body: object, **headers: str) -> Response:
        with self.client() as client:
            return client.call("POST", path, body, **headers)

    def send(self, data: bytes) -> socket.socket:
        connection = socket.create_connection((HOST, self.port), timeout=TIMEOUT_SECONDS)
        connection.sendall(data)
        return connection

    def metric(self, series: str) -> float:
        lines = self.get("/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def stop(self) -> str:
        """Stops the server gracefully and returns its complete log."""
        self.process.terminate()
        log = self.startup_log + self.process.communicate(timeout=TIMEOUT_SECONDS)[1]
        if self.process.returncode != 0:
            raise RuntimeError(f"the server ended with {self.process.returncode}: {log}")
        return log


@contextmanager
def serve(
    executable_path: Path, *options: object, environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    command = [str(argument) for argument in (executable_path, "serve", "--port", 0, *options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            log = ""
            for line in process.stderr or ():
                log += line
                if address := re.search(r"http://\S+:(\d+)", line):
                    break
            else:
                raise RuntimeError(f"the server did not start: {log}")
            yield Server(process, int(address[1]), log)
        finally:
            process.kill()
