"""A `hushloop serve` process on a loopback port, in a scratch folder, for the checks beside this file."""

import json
import os
import re
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TOKEN = "a-token-for-this-check"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}


def until(holds: Callable[[], object], seconds: float = 3600) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("it never came true")
        time.sleep(0.02)


class Server:
    def __init__(self, program: Path, folder: Path, params: str) -> None:
        self.program, self.folder, self.params = program.resolve(), folder, ["--params", params]
        self.environment = os.environ | {"HUSHLOOP_API_KEY": TOKEN, "HUSHLOOP_CACHE": str(folder / "cache")}
        self.url = "any:0"
        #: Each line of the log, without its time and its client, and when it first came.
        self.log: dict[str, float] = {}
        (folder / "tokens").write_text(TOKEN)
        self.start()

    def start(self) -> None:
        """Starts the process, on the port that it had before."""
        options = [
            "--data",
            "data",
            "--api-key-file",
            "tokens",
            "--port",
            self.url.rsplit(":", 1)[1],
            "--json",
        ]
        self.process = subprocess.Popen(
            [self.program, "serve", *self.params, *options],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout and self.process.stderr
        announcement = self.process.stdout.readline()
        assert announcement, self.process.stderr.read()
        self.url = json.loads(announcement)["url"]
        threading.Thread(target=self.follow, args=[self.process.stderr], daemon=True).start()

    def follow(self, lines: Iterator[str]) -> None:
        for line in lines:
            self.log.setdefault(re.sub(r"^\S+Z (client=\S+ )?", "", line.strip()), time.monotonic())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def get(self, path: str) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(self.url + path, headers=AUTHORIZATION)) as response:
            return bytes(response.read())

    def hushloop(self, *arguments: str) -> dict[str, Any]:
        command = [str(self.program), *arguments, "--json"]
        output = subprocess.check_output(command, cwd=self.folder, env=self.environment)
        return dict(json.loads(output))

    def client(self, command: str, *arguments: str) -> dict[str, Any]:
        return self.hushloop(command, "--server", self.url, "--keys", "keys", *arguments)

    def submit(self, *job: str) -> str:
        return str(self.client("submit", *self.params, *job)["id"])

    def assert_answered_as_in_plain(self, job_id: str, *job: str) -> dict[str, Any]:
        answer = self.client("fetch", "--wait", job_id)
        plain = self.hushloop("generate", "--mode", "plain", *job)
        assert [token["id"] for token in answer["tokens"]] == [token["id"] for token in plain["tokens"]], (
            answer
        )
        return answer


@contextmanager
def serving(program: Path, params: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(program, Path(folder), params)
        try:
            yield server
        finally:
            server.kill()
