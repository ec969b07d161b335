"""Checks `hushloop serve` with others' tools: tuspy as the tus client, and schemathesis.

Usage: python scripts/check_server.py target/release/hushloop
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlparse

from tusclient.client import TusClient
from tusclient.exceptions import TusCommunicationError

from serving import AUTHORIZATION, TOKEN, Server, serving

JOB = ("ROMEO:", "-n", "1", "--no-padding")
CHECKS = (
    "not_a_server_error,ignored_auth,"
    "status_code_conformance,content_type_conformance,response_schema_conformance"
)
# schemathesis does not know the content type of tus.
HOOKS = """
import schemathesis
schemathesis.serializer.alias("application/offset+octet-stream", "application/octet-stream")
"""


def upload_across_a_cut(server: Server) -> None:
    (server.folder / "manifest").write_bytes(server.get("/v1/manifest"))
    server.hushloop("keygen", *server.params, "manifest", "-o", "keys")
    keys = server.folder / "keys/eval.keys"
    size, client = keys.stat().st_size, TusClient(f"{server.url}/v1/uploads", headers=AUTHORIZATION)

    first = client.uploader(
        str(keys), chunk_size=1 << 20, upload_checksum=True, metadata={"name": "eval.keys"}
    )
    while first.offset < size // 3:
        first.upload_chunk()
    server.kill()
    with contextlib.suppress(TusCommunicationError):
        first.upload()
    server.start()

    second = client.uploader(str(keys), url=first.url, chunk_size=5 << 20)
    resumed_at = second.offset
    assert size // 3 <= resumed_at == first.offset < size
    second.upload()
    # The client cannot upload what it does not have.
    keys.unlink()
    print(f"tuspy resumed at byte {resumed_at} of {size}", flush=True)


def explore(server: Server, settings: str) -> None:
    (server.folder / "tus_hooks.py").write_text(HOOKS)
    (server.folder / "schemathesis.toml").write_text(f'hooks = "tus_hooks"\n{settings}')
    program = Path(sys.executable).with_name("schemathesis")
    options = [
        "--checks",
        CHECKS,
        "--seed",
        "1",
        "--max-examples",
        "50",
        "-H",
        f"Authorization: Bearer {TOKEN}",
    ]
    subprocess.run([program, "run", f"{server.url}/openapi.json", *options], cwd=server.folder, check=True)


def main() -> None:
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
    with serving(Path(sys.argv[1]), "insecure-test") as server:
        upload_across_a_cut(server)
        job = server.submit(*JOB)
        server.assert_answered_as_in_plain(job, *JOB)

        # Made-up ids all end in 404, so the first round gets real ones and may not delete them.
        client = TusClient(f"{server.url}/v1/uploads", headers=AUTHORIZATION)
        keys = json.loads(server.get("/v1/keys"))["data"][0]
        blank = server.folder / "blank"
        blank.write_bytes(bytes(keys["bytes"]))
        upload = Path(urlparse(client.uploader(str(blank)).create_url()).path).name
        ids = f'[parameters]\njob = "{job}"\nkeys = "{keys["id"]}"\nupload = "{upload}"\n'
        explore(server, ids + '[[operations]]\ninclude-method = "DELETE"\nenabled = false\n')
        explore(server, "")
        assert 'hushloop_jobs{status="failed"} 0' in server.get("/metrics").decode()
        assert not any("a request failed" in line or "panicked" in line for line in server.log), server.log


if __name__ == "__main__":
    main()
