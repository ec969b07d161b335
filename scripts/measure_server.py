"""Measures `hushloop serve` on Linux, with the bundled model. The machine should be otherwise idle.

Usage: python scripts/measure_server.py target/release/hushloop upload|polling

upload:  a job at 128 bits from end to end, and the memory that uploading its keys adds
polling: how much 200 polling clients on the same machine slow a job at insecure-test
"""

import asyncio
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import TOKEN, Server, serving, until

CLIENTS = 200
ROUNDS = 4


def mebibytes(server: Server, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
    assert found
    return int(found[1]) / 1024


def upload(program: Path) -> None:
    job = ("ROMEO:", "-n", "2")
    with serving(program, "secure-128-v2") as server:
        # Sets the peak to the present size.
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        before = mebibytes(server, "VmRSS")
        with ThreadPoolExecutor() as pool:
            submission = pool.submit(server.submit, *job)
            # The job's own memory comes after the request, which follows the keys.
            while b"key_id" not in server.get("/v1/keys"):
                assert not submission.done(), submission.result()
                time.sleep(0.01)
            peak = mebibytes(server, "VmHWM")
            job_id = submission.result()
        size = (server.folder / "keys/eval.keys").stat().st_size / 2**20
        print(f"Uploading {size:.0f} MiB of keys took the server from {before:.1f} to {peak:.1f} MiB")
        until(
            lambda: any(
                line.startswith((f"{job_id}: completed", f"{job_id}: failed")) for line in [*server.log]
            )
        )
        print(server.assert_answered_as_in_plain(job_id, *job))


async def poll(server: Server, job_id: str, number: int, interval: float) -> int:
    """Asks until the job has completed, and returns how often. Any failure raises."""
    await asyncio.sleep(interval * number / CLIENTS)
    host, port = server.url.removeprefix("http://").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    request = (
        f"GET /v1/jobs/{job_id} HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {TOKEN}\r\n\r\n".encode()
    )
    count = 0
    while f"{job_id}: completed" not in server.log:
        writer.write(request)
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10)
        length = re.search(rb"content-length: (\d+)", head)
        assert head.startswith(b"HTTP/1.1 200") and length, head
        assert job_id.encode() in await reader.readexactly(int(length[1]))
        count += 1
        await asyncio.sleep(interval)
    writer.close()
    return count


async def timed_job(server: Server, interval: float | None) -> tuple[float, int]:
    """The seconds from the job's first pass to its end, and the polls that were answered."""
    job_id = server.submit("ROMEO:", "-n", "4")
    pollers = (
        [] if interval is None else [poll(server, job_id, number, interval) for number in range(CLIENTS)]
    )
    polls = sum(await asyncio.gather(*pollers))
    until(lambda: f"{job_id}: completed" in server.log)
    start = next(at for line, at in server.log.items() if line.startswith(f"{job_id}: pass 1 "))
    return server.log[f"{job_id}: completed"] - start, polls


def polling(program: Path) -> None:
    loads = {"nobody polls": None, "each polls once a second": 1.0, "each polls without a pause": 0.0}
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in loads}
    with serving(program, "insecure-test") as server:
        asyncio.run(timed_job(server, None))
        for _ in range(ROUNDS):
            for name, interval in loads.items():
                results[name].append(asyncio.run(timed_job(server, interval)))
    quiet = statistics.median(seconds for seconds, _ in results["nobody polls"])
    for name, runs in results.items():
        times, polls = sorted(seconds for seconds, _ in runs), sum(count for _, count in runs)
        median = statistics.median(times)
        spread = f"{times[0]:.2f} to {times[-1]:.2f}"
        print(
            f"{name}: median {median:.2f} s ({spread}), {median / quiet - 1:+.1%}, {polls} polls, none failed"
        )


if __name__ == "__main__":
    {"upload": upload, "polling": polling}[sys.argv[2]](Path(sys.argv[1]))
