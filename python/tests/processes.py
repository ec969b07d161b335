"""The package's own `hushloop` command, run as a server or a proxy on loopback."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "hushloop"]
INSECURE = ["--params", "insecure-test"]


def until(holds, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return found


class Process:
    def __init__(self, folder, *arguments):
        self.folder, self.arguments, self.log = folder, arguments, folder / f"{arguments[0]}.log"
        self.start()

    def start(self):
        with self.log.open("a") as log:
            command = [*PROGRAM, *map(str, self.arguments), "--port", "0", "--json"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=log)
        with self.process.stdout as announcement:
            self.about = json.loads(announcement.readline())
        self.url = self.about["url"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


def serve(folder, *options):
    return Process(
        folder, "serve", *INSECURE, "--data", "data", "--schemes", "ckks", "--context", 32, *options
    )
