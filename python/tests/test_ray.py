"""Requests on a local Ray cluster."""

import os
import shutil
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray
from processes import until
from ray._private.runtime_env import packaging

import hushloop
import hushloop.ray

SERVER = {"model": "bundled", "params": "insecure-test", "cpus": 1}


@pytest.fixture(scope="module")
def cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


def busy_worker():
    """A worker of this test that is answering a request, by the title that Ray gives its process."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (folder / "cmdline").read_bytes().startswith(b"ray::_Worker.answer") and descends(folder):
                return int(folder.name)
        except OSError:
            continue


def descends(folder):
    parent = int((folder / "stat").read_text().rsplit(")", 1)[1].split()[1])
    return parent == os.getpid() or (parent > 1 and descends(Path(f"/proc/{parent}")))


def test_four_requests_outlast_a_killed_worker(cluster, client, keys):
    prompts = ["ROMEO:", "O", "my", "KING"]
    requests = [client.encrypt(prompt, tokens=1, padding=False) for prompt in prompts]
    with ThreadPoolExecutor() as thread:
        run = thread.submit(hushloop.ray.run, requests, eval_keys=keys / "eval.keys", workers=2, **SERVER)
        os.kill(
            until(lambda: busy_worker() or (run.done() and pytest.fail(str(run.exception())))), signal.SIGKILL
        )
        responses = run.result()
    for prompt, request, response in zip(prompts, requests, responses, strict=True):
        answer, plain = (
            client.decrypt(response, request=request),
            hushloop.generate(prompt, tokens=1, mode="plain"),
        )
        assert (answer.tokens[0].id, answer.status) == (plain.tokens[0].id, "ok")


def test_a_bad_request_costs_no_other_response(cluster, client, keys):
    request = client.encrypt("O", tokens=1, padding=False)
    with pytest.raises(hushloop.ray.PartialError, match="index 0") as caught:
        hushloop.ray.run(
            [request[:-99], request], eval_keys=(keys / "eval.keys").read_bytes(), workers=1, **SERVER
        )
    cut, whole = caught.value.results
    assert isinstance(cut, hushloop.FileError) and client.decrypt(whole).status == "ok"
    with pytest.raises(hushloop.ParamsError):
        hushloop.ray.run([request], model="bundled", eval_keys=keys / "eval.keys", workers=1)


def test_no_secret_is_handed_to_ray(client, keys, monkeypatch):
    monkeypatch.setattr(ray, "put", lambda _: pytest.fail("it has left"))
    request, secret = client.encrypt("O"), keys / "secret.key"
    for requests, eval_keys in [([request], secret), ([secret], keys / "eval.keys")]:
        with pytest.raises(hushloop.FileError, match="secret key"):
            hushloop.ray.run(requests, eval_keys=eval_keys, workers=1, **SERVER)
    with pytest.raises(hushloop.UsageError, match="passphrase"):
        hushloop.ray.run([request], eval_keys=keys / "eval.keys", workers=1, passphrase="word", **SERVER)


def test_a_working_directory_that_ray_uploads_has_no_secret(keys, tmp_path):
    shutil.copytree(keys, tmp_path / "work/keys", ignore=shutil.ignore_patterns("eval.keys"))
    packaging.create_package(str(tmp_path / "work"), tmp_path / "upload.zip", include_gitignore=True)
    with zipfile.ZipFile(tmp_path / "upload.zip") as upload:
        assert "keys/manifest" in upload.namelist() and "keys/secret.key" not in upload.namelist()
