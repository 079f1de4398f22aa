"""Calls tests/cpp/drivers/text_driver.cpp, which is built beside the C++ tests."""

import json
import subprocess


def run_text_driver(executable_path, requests, env=None, cwd=None):
    """Sends `requests` to the driver and returns one response per request."""
    process = subprocess.run(
        [executable_path.parent / "tests" / "text_driver"],
        input="".join(json.dumps(request, default=str) + "\n" for request in requests).encode(),
        capture_output=True,
        env=env,
        cwd=cwd,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]
