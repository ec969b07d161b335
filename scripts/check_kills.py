"""Sends SIGKILL to `keygen`, `submit`, `serve` and `run` at seeded moments, a quarter of the kills each.

Usage: python scripts/check_kills.py target/release/hushloop KILLS [SEED]

After each kill the same command is given again, as a user would. No secret, job or finished token may be
lost, no job may be doubled, and every piece of work must end with the plain model's tokens and no stray file.
A kill counts only if its process was still running. The seed fixes each moment as a share of the command's
usual time. It needs Linux, and `prlimit`.
"""

import json
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import Server, serving

JOB = ("ROMEO:", "-n", "2")
CONTEXT = ("--context", "8")
#: The kills of each command in a round, which ends by checking all of its work.
ROUND = 10
#: Enough for the server to take uploads, and too little for a job. It holds the queue still.
HOLDING = ["prlimit", "--data=120000000"]


class Campaign:
    def __init__(self, server: Server, seed: int) -> None:
        self.server, self.folder, self.random = server, server.folder, random.Random(seed)
        self.kills: Counter[str] = Counter()
        #: The id of each job that the server should have, by its label.
        self.jobs: dict[str, str] = {}
        self.labels = 0
        server.options = [*CONTEXT]
        self.hold(True)
        (self.folder / "manifest").write_bytes(server.get("/v1/manifest"))
        self.keygen_seconds = self.timed(*self.keygen("spare"))
        self.upload_seconds = self.timed(*self.submit("spare", "first"))
        self.submit_seconds = self.timed(*self.submit("spare", "second"))
        self.clear_server()
        server.hushloop("encrypt", "--keys", "spare", *JOB, "-o", "request")
        server.hushloop(*self.run("spare"))
        # The first run also filled the cache of calibrations.
        self.run_seconds = self.timed(*self.run("spare"))

    def keygen(self, keys: str) -> list[str]:
        return ["keygen", *self.server.params, "manifest", "-o", keys]

    def submit(self, keys: str, label: str) -> list[str]:
        return [
            "submit",
            "--server",
            self.server.url,
            "--keys",
            keys,
            "--label",
            label,
            *self.server.params,
            *JOB,
        ]

    def run(self, keys: str) -> list[str]:
        return ["run", *self.server.params, "--eval-keys", f"{keys}/eval.keys", "request", "-o", "response"]

    def timed(self, *arguments: str) -> float:
        start = time.monotonic()
        ended = self.attempt(list(arguments))
        assert ended and ended.returncode == 0, ended
        return time.monotonic() - start

    def attempt(
        self, arguments: list[str], is_time: Callable[[], bool] | None = None
    ) -> subprocess.CompletedProcess[str] | None:
        """Runs a command, and returns nothing if it was killed because `is_time` came true."""
        process = subprocess.Popen(
            [self.server.program, *arguments],
            cwd=self.folder,
            env=self.server.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        while is_time and process.poll() is None and not is_time():
            time.sleep(0.001)
        if is_time:
            process.kill()
        output, errors = process.communicate(timeout=900)
        if is_time and process.returncode == -signal.SIGKILL:
            self.kills[arguments[0]] += 1
            return None
        return subprocess.CompletedProcess(arguments, process.returncode, output, errors)

    def within(self, seconds: float) -> Callable[[], bool]:
        deadline = time.monotonic() + self.random.uniform(0, seconds)
        return lambda: time.monotonic() > deadline

    def hold(self, is_held: bool) -> None:
        self.server.launcher = HOLDING if is_held else []
        self.server.restart()

    def kill_server(self, seconds: float) -> None:
        time.sleep(self.random.uniform(0, seconds))
        before = self.listed()
        assert self.server.process.poll() is None, "the server died by itself"
        self.server.restart()
        self.kills["serve"] += 1
        after = self.listed()
        assert all(after[job] >= done for job, done in before.items()), "a finished token was lost"

    def listed(self) -> dict[str, int]:
        return {job["id"]: job["tokens_done"] for job in json.loads(self.server.get("/v1/jobs"))["data"]}

    def secret(self, keys: str) -> bytes | None:
        path = self.folder / keys / "secret.key"
        return path.read_bytes() if path.exists() else None

    def remove(self, keys: str) -> None:
        if (self.folder / keys).exists():
            shutil.rmtree(self.folder / keys)

    def kill_keygen(self, total: int) -> None:
        """Leaves a key folder, `keys`, that a killed command may have begun."""
        self.remove("keys")
        while self.kills["keygen"] < total:
            self.remove("keys")
            # The files get their names within milliseconds, which a random moment would hardly ever hit.
            is_aimed = self.random.random() < 0.25 or self.kills["keygen"] == total - 1
            moment = (
                (self.folder / "keys/secret.key").exists if is_aimed else self.within(self.keygen_seconds)
            )
            ended = self.attempt(self.keygen("keys"), moment)
            assert not ended or ended.returncode == 0, ended
            if secret := self.secret("keys"):
                # The same command completes the folder, or refuses to replace a complete one.
                self.attempt(self.keygen("keys"))
                assert self.secret("keys") == secret, "a secret was replaced"
                assert names(self.folder / "keys") == {"secret.key", "eval.keys", "manifest"}
                ids = {
                    self.server.hushloop("inspect", f"keys/{name}")["key_id"]
                    for name in ["secret.key", "eval.keys"]
                }
                assert len(ids) == 1
            else:
                assert not names(self.folder / "keys")

    def kill_submit(self, total: int) -> None:
        """Leaves at least one job in the queue, whose keys may have been made and uploaded across kills."""
        if self.random.random() < 0.5:
            self.remove("keys")
        while self.kills["submit"] < total or not self.jobs:
            label, ended = self.new_label(), None
            while not ended:
                secret = self.secret("keys")
                seconds = (
                    self.submit_seconds
                    if self.jobs
                    else self.upload_seconds + self.keygen_seconds * (not secret)
                )
                moment = self.within(1.2 * seconds) if self.kills["submit"] < total else None
                ended = self.attempt(self.submit("keys", label), moment)
                assert secret in (None, self.secret("keys")), "a secret was replaced"
            assert ended.returncode == 0 or "has that label already" in ended.stderr, ended
            self.expect("keys", label)

    def new_label(self) -> str:
        self.labels += 1
        return f"label-{self.labels}"

    def expect(self, keys: str, label: str) -> str:
        """The server must now have one job more, which is the one with this label."""
        job = self.jobs[label] = self.server.hushloop(
            "status", "--server", self.server.url, "--keys", keys, label
        )["id"]
        assert sorted(self.listed()) == sorted(self.jobs.values()), "a job was lost or doubled"
        return str(job)

    def kill_serve(self, total: int) -> None:
        """First under a client that uploads keys and is never told, and then in the passes of jobs."""
        label = self.new_label()
        with ThreadPoolExecutor() as pool:
            submission = pool.submit(self.timed, *self.submit("spare", label))
            while self.kills["serve"] < total - ROUND // 2 and not submission.done():
                self.kill_server(self.upload_seconds)
            submission.result()
        self.expect("spare", label)

        job, *others = self.jobs.values()
        for other in others:
            self.server.hushloop("cancel", "--server", self.server.url, other)
        self.hold(False)
        while self.kills["serve"] < total:
            if self.server.client("status", job)["status"] == "completed":
                self.server.assert_answered_as_in_plain(job, *JOB)
                self.timed(*self.submit("keys", label := self.new_label()))
                job = self.expect("keys", label)
            self.kill_server(0.6 * self.run_seconds)
        assert self.server.assert_answered_as_in_plain(job, *JOB)["status"] == "completed"
        assert sorted(self.listed()) == sorted(self.jobs.values()), "a job was lost or doubled"
        self.hold(True)
        self.clear_server()

    def clear_server(self) -> None:
        """Deletes all jobs and keys. No file of theirs may stay behind."""
        for job in json.loads(self.server.get("/v1/jobs"))["data"]:
            assert job["status"] != "failed", job
            if job["status"] == "queued":
                self.server.get(f"/v1/jobs/{job['id']}/cancel", method="POST")
            self.server.get(f"/v1/jobs/{job['id']}", method="DELETE")
        for keys in json.loads(self.server.get("/v1/keys"))["data"]:
            self.server.get(f"/v1/keys/{keys['id']}", method="DELETE")
        self.jobs.clear()
        data = self.folder / "data"
        assert not names(data / "jobs") | names(data / "keys")
        # The part of a request whose client was killed stays until it expires or its room is needed.
        assert all(name.startswith("request_") for name in names(data / "uploads")), names(data / "uploads")
        assert not any("a request failed" in line or "from the beginning" in line for line in self.server.log)

    def kill_run(self, total: int) -> None:
        while self.kills["run"] < total:
            self.server.hushloop("encrypt", "--keys", "keys", *JOB, "-o", "request")
            (self.folder / "response").unlink()
            before, ended = names(self.folder), None
            while not ended:
                moment = self.within(0.6 * self.run_seconds) if self.kills["run"] < total else None
                had_checkpoint = (self.folder / "response.checkpoint").exists()
                ended = self.attempt(self.run("keys"), moment)
            assert ended.returncode == 0 and ("Resuming" in ended.stderr) == had_checkpoint, ended
            self.server.assert_as_in_plain(
                self.server.hushloop("decrypt", "--keys", "keys", "response"), *JOB
            )
            assert names(self.folder) == before | {"response"}, names(self.folder)


def names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} if folder.exists() else set()


def main() -> None:
    each, seed = -(-int(sys.argv[2]) // 4), int(sys.argv[3]) if len(sys.argv) > 3 else 0
    with serving(Path(sys.argv[1]), "insecure-test") as server:
        campaign, start = Campaign(server, seed), time.monotonic()
        for total in [*range(ROUND, each, ROUND), each]:
            campaign.kill_keygen(total)
            campaign.kill_submit(total)
            campaign.kill_serve(total)
            campaign.kill_run(total)
            pace = (time.monotonic() - start) / campaign.kills.total()
            print(
                f"{dict(campaign.kills)}: nothing lost, doubled or stranded; {pace:.2f} s a kill", flush=True
            )


if __name__ == "__main__":
    main()
