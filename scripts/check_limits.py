"""Checks `hushloop serve` on a disk that is really full, and in a control group that is too small.

Usage: python scripts/check_limits.py target/release/hushloop [--ranks]

`--ranks` adds two ranks in one control group, for a build with the feature `mpi`.
It needs Linux, and `unshare --map-root-user --mount` must be allowed. The disk is a small tmpfs, and the
control group is a folder of plain files. Only this script and its children see either.
"""

import contextlib
import errno
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from serving import Server, serving, until

INSIDE = "CHECK_LIMITS_LEFT_NAMESPACE"
NAMESPACE = "/proc/self/ns/mnt"
JOB = ("O", "-n", "9", "--no-padding")
GROUPS = Path("/sys/fs/cgroup")


@contextlib.contextmanager
def tmpfs(folder: Path, size: str) -> Iterator[None]:
    subprocess.run(["mount", "--no-mtab", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--no-mtab", "--lazy", folder], check=True)


def fill(file: Path) -> None:
    with file.open("ab", buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC


def limit_memory(limit: int, used: int) -> None:
    """Shows this at the root of both versions of the interface, as a container does."""
    (GROUPS / "memory").mkdir(exist_ok=True)
    for name in ["memory.max", "memory/memory.limit_in_bytes"]:
        (GROUPS / name).write_text(f"{limit}\n")
    for name in ["memory.current", "memory/memory.usage_in_bytes"]:
        (GROUPS / name).write_text(f"{used}\n")


def check_full_disk(server: Server) -> None:
    """No job fits the free memory meanwhile, so the queue stands still."""
    data = server.folder / "data"
    server.kill()
    with tmpfs(data, "128m"):
        server.start()
        jobs = [server.submit(*JOB) for _ in range(40)]
        for number, job in enumerate(jobs):
            for command in ["cancel", "delete"]:
                # Something else takes every byte that the server frees.
                fill(data / "filler")
                if number == 20:
                    server.restart()
                    fill(data / "filler")
                server.client(command, job)
        assert server.client("jobs") == {"jobs": []}
        fill(data / "filler")
        server.refuses(
            "disk is full", "submit", "--server", server.url, "--keys", "keys", *server.params, *JOB
        )
        keys = json.loads(server.get("/v1/keys"))["data"][0]["id"]
        assert json.loads(server.get(f"/v1/keys/{keys}", method="DELETE"))["deleted"]
        server.kill()
    server.start()
    print(f"{len(jobs)} jobs were cancelled and deleted on a full disk", flush=True)


def check_control_group(server: Server) -> None:
    job = server.submit(*JOB)
    until(lambda: "memory" in (server.client("status", job)["waiting_for"] or ""), 60)
    # It waited because others used the memory. Now it could not run even alone.
    limit_memory(100 << 20, 0)
    until(lambda: server.client("status", job)["status"] == "failed", 60)
    assert "control group" in server.client("status", job)["error"]
    print("A job that can never fit its control group failed, and said so", flush=True)


def check_ranks(server: Server) -> None:
    """Each of two ranks would fit alone."""
    server.hushloop("encrypt", "--keys", "keys", *JOB, "-o", "request")
    run = [
        str(server.program),
        "run",
        *server.params,
        "--eval-keys",
        "keys/eval.keys",
        "request",
        "-o",
        "response",
    ]
    plan = server.hushloop("plan", *server.params, "--prompt-tokens", "1", *JOB[1:])
    limit_memory(plan["peak_memory_bytes"] * 5 // 4, 0)
    ranks = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    ended = subprocess.run(
        [*ranks, *run, "--split", "barriers"],
        cwd=server.folder,
        env=server.environment,
        capture_output=True,
        text=True,
    )
    assert ended.returncode and "control group's limit that the ranks share" in ended.stderr, ended
    print("Two ranks that share a control group were counted together", flush=True)


def main() -> None:
    # Nothing is mounted unless this process has left the mount namespace that it started in.
    if INSIDE not in os.environ:
        os.environ[INSIDE] = os.readlink(NAMESPACE)
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", sys.executable, *sys.argv])
    assert os.environ[INSIDE].startswith("mnt:") and os.environ[INSIDE] != os.readlink(NAMESPACE)
    with tmpfs(GROUPS, "1m"), serving(Path(sys.argv[1]), "insecure-test") as server:
        # Enough is left to make keys, and too little for a job.
        limit_memory(4 << 30, (4 << 30) - (170 << 20))
        check_full_disk(server)
        check_control_group(server)
        if "--ranks" in sys.argv:
            check_ranks(server)


if __name__ == "__main__":
    main()
