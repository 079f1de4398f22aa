"""Starts `forevec serve` on loopback and talks to it. The server's tests use this too."""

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
from typing import Any

HOST = "127.0.0.1"
TIMEOUT = 120


@dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @staticmethod
    def of(response: HTTPResponse) -> "Reply":
        return Reply(response.status, response.headers, response.read())

    @property
    def json(self) -> Any:
        return json.loads(self.body)


def encode(body: object) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def raw_post(path: str, body: object, length: int | None = None) -> bytes:
    """A request's bytes, for clients that misbehave. `length` overrides its Content-Length."""
    data = encode(body)
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length or len(data)}\r\n\r\n"
    return head.encode() + data


def read_reply(connection: socket.socket) -> Reply:
    with HTTPResponse(connection) as response:
        response.begin()
        return Reply.of(response)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)


class Client(HTTPConnection):
    """One connection, which is kept open between requests."""

    def call(self, method: str, path: str, body: object = None, **headers: str) -> Reply:
        self.request(method, path, None if body is None else encode(body), headers)
        return Reply.of(self.getresponse())


@dataclass
class Server:
    process: subprocess.Popen[str]
    port: int
    start_log: str

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def client(self) -> closing[Client]:
        return closing(Client(HOST, self.port, timeout=TIMEOUT))

    def get(self, path: str, **headers: str) -> Reply:
        with self.client() as client:
            return client.call("GET", path, **headers)

    def post(self, path: str, body: object, **headers: str) -> Reply:
        with self.client() as client:
            return client.call("POST", path, body, **headers)

    def send(self, data: bytes) -> socket.socket:
        connection = socket.create_connection((HOST, self.port), timeout=TIMEOUT)
        connection.sendall(data)
        return connection

    def metric(self, series: str) -> float:
        lines = self.get("/metrics").body.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def stop(self) -> str:
        """Drains the server, and gives everything that it logged."""
        self.process.terminate()
        log = self.start_log + self.process.communicate(timeout=TIMEOUT)[1]
        if self.process.returncode != 0:
            raise RuntimeError(f"the server ended with {self.process.returncode}: {log}")
        return log


@contextmanager
def serve(
    program: Path, *options: object, environment: Mapping[str, str] | None = None
) -> Iterator[Server]:
    command = [str(word) for word in (program, "serve", "--port", 0, *options)]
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
