"""`hushloop proxy` through the official `openai` package, which validates replies against its types."""

import http.client
import json
import shutil
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion
from processes import INSECURE, PROGRAM, ROOT, Process, serve, until

import hushloop

TEMPLATE = "{% for m in messages %}{{ 'ROMEO:\n' if m.role == 'user' }}{{ m.content }}\n{% endfor %}"
MODEL = "chat"


class Proxy(Process):
    def __init__(self, server, *options):
        super().__init__(
            server.folder, "proxy", "--server", server.url, "--keys", "keys", *INSECURE, *options
        )
        self.server, self.remote = server, hushloop.Remote(server.url)

    def client(self, **options):
        options = {"max_retries": 0, "_strict_response_validation": True} | options
        return openai.OpenAI(base_url=self.about["base_url"], api_key=self.about["api_key"], **options)

    def raw(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request(
                method, path, body, {"Authorization": f"Bearer {self.about['api_key']}"} | headers
            )
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def plain(self, prompt, tokens):
        options = {"model": self.folder / MODEL, "chat_template": not isinstance(prompt, str)}
        return hushloop.generate(prompt, tokens=tokens, mode="plain", **options)

    def run_batch(self, endpoint, text):
        file = self.client().files.create(file=("calls.jsonl", text), purpose="batch")
        return self.client().batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h")

    def ended(self, batch_id):
        until(lambda: self.client().batches.retrieve(batch_id).status not in ("in_progress", "cancelling"))
        return self.client().batches.retrieve(batch_id)

    def replies(self, file_id):
        lines = map(json.loads, self.client().files.content(file_id).text.splitlines())
        return {line["custom_id"]: line["response"] for line in lines}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    shutil.copytree(ROOT / "crates/model/bundled", folder / MODEL)
    (folder / MODEL / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    with serve(folder, "-m", MODEL) as server, Proxy(server, "--no-padding", "-n", 1) as proxy:
        yield proxy


def user(content):
    return {"role": "user", "content": content}


def lines(endpoint, **bodies):
    calls = [
        {"custom_id": id, "method": "POST", "url": endpoint, "body": body} for id, body in bodies.items()
    ]
    return "\r\n".join(map(json.dumps, calls)).encode("utf-8-sig")


def test_a_completion_is_the_plain_models_and_a_stop_changes_nothing_for_the_server(proxy):
    client, plain, before = proxy.client(), proxy.plain("Good morrow,", 3), len(proxy.remote.jobs())
    assert [model.id for model in client.models.list()] == [client.models.retrieve(MODEL).id] == [MODEL]
    call = {"model": MODEL, "prompt": "Good morrow,", "max_tokens": 3}

    # The package's type for these chunks wants a finish_reason, which OpenAI too sends only in the last.
    lenient, stop = proxy.client(_strict_response_validation=False), proxy.plain("Good morrow,", 2).text[-2:]
    chunks = list(lenient.completions.create(**call, stream=True, stop=stop))
    assert "".join(chunk.choices[0].text for chunk in chunks) == plain.text.split(stop)[0]
    assert Completion.model_validate(chunks[-1].to_dict()).choices[0].finish_reason == "stop"
    job = proxy.remote.status(chunks[-1].hushloop["job"])
    assert (job.status, job.tokens_done) == ("completed", 3)

    reply = client.completions.create(**call, top_p=1, user="me", echo=True)
    choice, usage = reply.choices[0], reply.usage
    assert (choice.text, choice.finish_reason) == ("Good morrow," + plain.text, "length")
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(plain.prompt_ids), 3)
    assert choice.hushloop["statuses"] == ["ok"] * 3 and reply.hushloop == {"job": job.id, "secure": False}
    assert len(proxy.remote.jobs()) == before + 1
    assert "morrow" not in proxy.log.read_text() and job.id in proxy.log.read_text()


def test_a_chat_goes_on_from_its_kept_cache_and_without_it(proxy):
    messages = [{"role": "system", "content": "Sing"}, user("Ay")]
    first = proxy.client().chat.completions.create(model=MODEL, messages=messages)
    assert first.choices[0].message.content == proxy.plain(messages, 1).text
    assert header(proxy, first)["prefix_ids"] == []

    proxy.kill()
    proxy.start()
    messages += [first.choices[0].message.model_dump(), user("No")]
    create, options = proxy.client().chat.completions.create, {"include_usage": True}
    *chunks, last = create(model=MODEL, messages=messages, stream=True, stream_options=options)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == proxy.plain(messages, 1).text
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert last.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens

    # The first turn's cache goes, and the second's is made to fill the quota.
    proxy.remote.delete(first.hushloop["job"])
    with closing(sqlite3.connect(proxy.folder / "data/queue.sqlite")) as database, database:
        database.execute("UPDATE jobs SET cache_bytes = 32 << 30 WHERE id = ?", [last.hushloop["job"]])
    messages[-1] = user("O")
    whole = create(model=MODEL, messages=messages)
    assert whole.choices[0].message.content == proxy.plain(messages, 1).text
    assert whole.usage.prompt_tokens_details.cached_tokens == 0
    assert [job.id for job in proxy.remote.jobs() if job.cache_bytes] == [whole.hushloop["job"]]


def header(proxy, reply):
    """All that the server can read of a reply's job."""
    response = proxy.folder / f"data/jobs/{reply.hushloop['job']}.response"
    return json.loads(subprocess.check_output([*PROGRAM, "inspect", response, "--json"]))


def test_a_chat_that_is_sent_whole_does_not_show_where_an_answer_stopped(proxy):
    create, whole = proxy.client().chat.completions.create, proxy.plain([user("Who")], 2).text
    shown = {}
    for stop in [whole[-1], "never"]:
        answer = create(model=MODEL, messages=[user("Who")], max_tokens=2, stop=stop).choices[0].message
        second = create(model=MODEL, messages=[user("Who"), answer, user("O")], stop="never")
        shown[second.usage.prompt_tokens] = header(proxy, second)["prompt_tokens"]
    assert len(shown) == 2 and len(set(shown.values())) == 1, shown


def test_retries_make_one_job_and_a_waiting_call_stays_alive(proxy):
    before, call = len(proxy.remote.jobs()), {"model": MODEL, "prompt": "O", "temperature": 1}
    with ThreadPoolExecutor() as thread:
        with proxy.server.frozen():
            with pytest.raises(openai.APITimeoutError):
                proxy.client(timeout=0.5, max_retries=2).completions.create(**call)
            time.sleep(0.5)
            patient = thread.submit(proxy.client(timeout=6).completions.create, **call)
            time.sleep(7)
        job = patient.result().hushloop["job"]
    assert len(proxy.remote.jobs()) == before + 1
    assert proxy.client().completions.create(**call).hushloop["job"] != job


def test_a_batch_outlasts_a_kill_of_the_proxy(proxy):
    before, endpoint = len(proxy.remote.jobs()), "/v1/chat/completions"
    bodies = {text: {"model": MODEL, "messages": [user(text)]} for text in ["O", "I"]}
    batch = proxy.run_batch(endpoint, lines(endpoint, **bodies, bad={"messages": [user("O")], "top_p": 0.5}))
    until(lambda: len(proxy.remote.jobs()) > before)
    proxy.kill()
    proxy.start()
    batch = proxy.ended(batch.id)
    assert (batch.status, batch.request_counts.to_dict()) == (
        "completed",
        {"total": 3, "completed": 2, "failed": 1},
    )
    assert len(proxy.remote.jobs()) == before + 1
    texts = {
        name: ChatCompletion.model_validate(reply["body"]).choices[0].message.content
        for name, reply in proxy.replies(batch.output_file_id).items()
    }
    assert texts == {text: proxy.plain([user(text)], 1).text for text in bodies}
    bad = proxy.replies(batch.error_file_id)["bad"]
    assert (bad["status_code"], bad["body"]["error"]["param"]) == (400, "top_p")

    client = proxy.client()
    files = [file.id for file in client.files.list(limit=1)]
    assert {batch.input_file_id, batch.output_file_id, batch.error_file_id} <= set(files)
    assert all(client.files.delete(file).deleted for file in files)
    assert not any(b"messages" in path.read_bytes() for path in (proxy.folder / "keys/proxy").glob("*.*"))


def test_a_batch_sends_a_lost_job_again_can_be_cancelled_and_a_bad_file_fails_at_once(proxy):
    before, endpoint = len(proxy.remote.jobs()), "/v1/completions"
    batch = proxy.run_batch(endpoint, lines(endpoint, long={"prompt": "I", "max_tokens": 30}))
    until(lambda: len(proxy.remote.jobs()) > before)
    with proxy.frozen():
        proxy.remote.delete(proxy.remote.cancel(proxy.remote.jobs()[0]))
    until(lambda: len(proxy.remote.jobs()) > before)
    assert proxy.client().batches.cancel(batch.id).status in ("cancelling", "cancelled")
    assert proxy.ended(batch.id).status == proxy.remote.jobs()[0].status == "cancelled"

    good = lines(endpoint, one={"prompt": "O"})
    for text, line, cause in [
        (good + b"\n\n{secret", 3, "JSON"),
        (good + b"\n" + good, 2, "custom_id"),
        (lines("/v1/embeddings", one={}), 1, "url"),
        (b"", None, "from 1"),
    ]:
        failed = proxy.run_batch(endpoint, text)
        error = failed.errors.data[0]
        assert (failed.status, error.line) == ("failed", line) and cause in error.message
    assert next(iter(proxy.client().batches.list())).id == failed.id


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("top_p", 0.9),
        ("logprobs", True),
        ("tools", [{"type": "function"}]),
        ("response_format", {"type": "json_object"}),
        ("presence_penalty", 1),
        ("invented", 1),
        ("temperature", 3),
        ("max_tokens", 0),
        ("n", 65),
        ("stream", "yes"),
        ("messages", []),
        ("messages", [user("")]),
        ("messages", [user([{"type": "image_url"}])]),
        ("messages", [user("secret " * 40)]),
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_named(proxy, name, value):
    with pytest.raises(openai.BadRequestError) as caught:
        proxy.client().chat.completions.create(
            model=MODEL, messages=[user("secret")], extra_body={name: value}
        )
    assert caught.value.param == name and "secret" not in caught.value.message


def test_only_a_local_program_with_the_key_is_answered(proxy):
    assert (
        proxy.url.startswith("http://127.0.0.1:")
        and proxy.raw("GET", "/v1/models", Host="localhost:1")[0] == 200
    )
    for status, code, (found, body) in [
        (401, "invalid_api_key", proxy.raw("GET", "/v1/models", Authorization="Bearer wrong")),
        (401, "invalid_api_key", proxy.raw("GET", "/v1/files", Authorization="")),
        (403, "foreign_host", proxy.raw("GET", "/v1/models", Host="localhost.example.com")),
        (403, "foreign_origin", proxy.raw("GET", "/v1/models", Origin="https://example.com")),
        (403, "foreign_origin", proxy.raw("OPTIONS", "/v1/completions", Origin="null")),
        (404, "not_found", proxy.raw("GET", "/v1/files/secret")),
        (404, "not_found", proxy.raw("GET", "/v1/files/..%2Fsecret.key/content")),
        (404, "not_found", proxy.raw("POST", "/v1/embeddings")),
        (404, "model_not_found", proxy.raw("POST", "/v1/completions", '{"model": "other", "prompt": "O"}')),
        (400, "invalid_json", proxy.raw("POST", "/v1/completions", '{"prompt": ')),
        (400, "invalid_value", proxy.raw("POST", "/v1/completions", '{"prompt": [1, 2]}')),
    ]:
        assert (found, body["error"]["code"]) == (status, code)
    assert (proxy.folder / "keys/proxy").stat().st_mode & 0o077 == 0
    second = subprocess.run(
        [*PROGRAM, *map(str, proxy.arguments), "--port=0"], cwd=proxy.folder, capture_output=True
    )
    assert second.returncode == 1 and b"another proxy" in second.stderr


def test_keys_of_an_earlier_preset_need_no_option(tmp_path):
    shutil.copytree(ROOT / "crates/hushloop/tests/fixtures/released", tmp_path / "keys")
    with (
        serve(tmp_path) as server,
        Process(tmp_path, "proxy", "--server", server.url, "--keys", "keys") as proxy,
    ):
        client = openai.OpenAI(base_url=proxy.about["base_url"], api_key=proxy.about["api_key"])
        reply = client.completions.create(model="bundled", prompt="O", max_tokens=1)
        assert reply.choices[0].text == hushloop.generate("O", tokens=1, mode="plain").text


def test_out_of_range_is_an_error_and_a_stored_folder_goes_on(tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHLOOP_CACHE", str(tmp_path / "cache"))
    subprocess.run([*PROGRAM, "calibrate", "--margin=0.53", "--context=64", "--start-token"], check=True)
    shutil.copytree(Path(__file__).parent / "fixtures/proxy-v1", tmp_path / "keys/proxy")
    with serve(tmp_path, "--start-token", "--max-cache", 0) as server, Proxy(server, "--no-padding") as proxy:
        assert proxy.about["api_key"].endswith("7be7efb7bd5b")
        [stored] = proxy.client().batches.list()
        reply = proxy.replies(proxy.ended(stored.id).output_file_id)["one"]["body"]
        plain = hushloop.generate("ROMEO:", tokens=1, start_token=True, mode="plain")
        assert reply["choices"][0]["message"]["content"] == plain.text
        assert b"ROMEO:" in proxy.client().files.content(stored.input_file_id).content

        call = {"model": "bundled", "prompt": "0000000000", "max_tokens": 2}
        with ThreadPoolExecutor() as thread:
            # The error comes after the status 200, so only the retry can give it a status of its own.
            with server.frozen():
                late = thread.submit(proxy.client(timeout=4, max_retries=9).completions.create, **call)
                time.sleep(3)
            assert (late.exception().status_code, late.exception().code) == (422, "out_of_range")
        with pytest.raises(openai.APIError, match="out_of_range"):
            list(proxy.client(_strict_response_validation=False).completions.create(**call, stream=True))
        assert len(proxy.remote.jobs()) == 2
