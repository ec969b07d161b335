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
        self.environment = {
            name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")
        }
        self.environment |= {"HUSHLOOP_API_KEY": TOKEN, "HUSHLOOP_CACHE": str(folder / "cache")}
        #: Further options of `serve`, from its next start.
        self.options: list[str] = []
        #: A command that runs it, such as one that sets a limit.
        self.launcher: list[str] = []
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
            [*self.launcher, self.program, "serve", *self.params, *options, *self.options],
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

    def restart(self) -> None:
        self.kill()
        self.start()

    def get(self, path: str, method: str = "GET") -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(
            urllib.request.Request(self.url + path, headers=AUTHORIZATION, method=method)
        ) as response:
            return bytes(response.read())

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.program), *arguments]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    def hushloop(self, *arguments: str) -> dict[str, Any]:
        ended = self.call(*arguments, "--json")
        assert ended.returncode == 0, ended
        return dict(json.loads(ended.stdout))

    def refuses(self, cause: str, *arguments: str) -> str:
        """Asserts that the command fails with `cause` in its message, and returns that."""
        ended = self.call(*arguments)
        assert ended.returncode == 1 and cause in ended.stderr, ended
        return ended.stderr

    def client(self, command: str, *arguments: str) -> dict[str, Any]:
        return self.hushloop(command, "--server", self.url, "--keys", "keys", *arguments)

    def submit(self, *job: str) -> str:
        return str(self.client("submit", *self.params, *job)["id"])

    def assert_answered_as_in_plain(self, job_id: str, *job: str) -> dict[str, Any]:
        return self.assert_as_in_plain(self.client("fetch", "--wait", job_id), *job)

    def assert_as_in_plain(self, answer: dict[str, Any], *job: str) -> dict[str, Any]:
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
