"""The package's calls, against the plain model, transformers' recorded answers and the program."""

import io
import json
import pickle
import signal
import subprocess
import sys
import threading
import types

import pytest
from processes import PROGRAM, ROOT, serve

import hushloop

TEST = {"params": "insecure-test", "padding": False}


def ids(answer):
    assert answer.status == "ok", answer
    return [token.id for token in answer.tokens]


def plain(prompt, **options):
    return ids(hushloop.generate(prompt, mode="plain", **options))


def program(*arguments):
    return json.loads(subprocess.run([*PROGRAM, *arguments, "--json"], capture_output=True).stdout)


@pytest.fixture(scope="module")
def engine(keys):
    with (keys / "eval.keys").open("rb") as file:
        return hushloop.Engine.open("bundled", file, **TEST)


def test_generate_gives_the_tokens_of_transformers():
    folder = ROOT / "crates/model/tests/fixtures/gemma"
    case, events = json.loads((folder / "expected.json").read_text())["cases"][0], []
    answer = hushloop.generate(case["prompt"], model=folder, tokens=2, progress=events.append, **TEST)
    assert (ids(answer), answer.prompt_ids, answer.secure) == (
        case["greedy_ids"][:2],
        case["prompt_ids"],
        False,
    )
    assert "".join(event.text for event in events if event.kind == "text") == answer.text
    assert f"Planned: {sum(step.bootstraps for step in answer.steps)} bootstraps" in str(events)
    assert max(event.share for event in events if event.text == "Generating") > 0.5


def test_results_are_those_of_the_program():
    options = ["--mode", "plain", "--system", "Sing", "--temperature", "1", "--seed", "7", "-n", "6"]
    answer = hushloop.generate("O", mode="plain", system="Sing", temperature=1, seed=7, tokens=6)
    assert answer.text == program("generate", "O", *options)["text"]
    assert pickle.loads(pickle.dumps(answer)) == answer

    scored = program("generate", "my", "--mode", "plain", "--choice", " lord", "--choice", " the")
    expected = {choice["text"]: choice["probability"] for choice in scored["choices"]}
    assert hushloop.classify("my", [" lord", " the"], mode="simulate", **TEST) == pytest.approx(
        expected, abs=0.01
    )

    model = hushloop.Model.load("bundled")
    batch = hushloop.generate_batch(["O", "ROMEO:"], model=model, mode="plain")
    assert [ids(own) for own in batch] == [plain("O"), plain("ROMEO:")]


def test_a_plan_prints_its_summary_and_displays_its_report():
    plan = hushloop.plan(prompt_tokens=2, tokens=1, model="nanogpt", **TEST)
    expected = program(
        "plan", "-m", "nanogpt", "--prompt-tokens=2", "-n1", "--no-padding", "--params=insecure-test"
    )
    assert plan.to_dict()["request_bytes"] == expected["request_bytes"]
    assert plan.bootstraps == sum(step["bootstraps"] for step in expected["steps"])
    assert plan.is_projection and "bootstraps" in repr(plan).lower()
    assert plan._repr_html_().count("<") == 2 and "&lt;svg" in plan._repr_html_()


def test_bytes_paths_and_file_objects_serve_alike(client, engine, tmp_path):
    request, stream = client.encrypt("ROMEO:", tokens=1, **TEST), io.BytesIO()
    assert engine.run(request, tmp_path / "response") is None
    assert ids(client.decrypt(str(tmp_path / "response"), request=request)) == plain("ROMEO:", tokens=1)
    with pytest.raises(hushloop.MismatchError, match="stale or was swapped"):
        client.decrypt(tmp_path / "response", request=client.encrypt("ROMEO:"))

    client.encrypt_batch(["O", "I"], stream, tokens=1, **TEST)
    response = engine.run(io.BytesIO(stream.getvalue()))
    assert [ids(own) for own in client.decrypt_all(response)] == [plain("O", tokens=1), plain("I", tokens=1)]
    with pytest.raises(hushloop.Error, match="batch"):
        client.decrypt(response)


def test_ctrl_c_stops_a_conversation_which_goes_on_from_its_checkpoint(client, engine):
    request = client.encrypt("ROMEO:", tokens=2, keep=True, **TEST)
    conversation = engine.start(request)
    assert conversation.prefill().kind == "prompt" and not conversation.is_done
    checkpoint, shares = conversation.save(), []

    def interrupt(event):
        shares.append(event.share)
        if len(shares) == 2:
            threading.Thread(target=signal.raise_signal, args=[signal.SIGINT]).start()

    with pytest.raises(KeyboardInterrupt):
        conversation.decode(progress=interrupt)
    assert 1.0 not in shares and len(conversation.steps) == 1
    with pytest.raises(hushloop.Error, match="checkpoint"):
        conversation.decode()

    resumed = engine.start(request, checkpoint=checkpoint)
    assert resumed.decode().kind == "generated" and resumed.decode() is None
    response = resumed.write_response()
    second = engine.start(
        client.encrypt("O", tokens=1, after=client.history(response), **TEST), cache=resumed.write_cache()
    )
    second.prefill()
    with pytest.raises(hushloop.PromptError, match="plan_after"):
        hushloop.plan("O", after=client.history(response))
    turns = hushloop.generate_chat(["ROMEO:", "O"], mode="plain", tokens=2)
    assert ids(client.decrypt(response)) == ids(turns[0])
    assert ids(client.decrypt(second.write_response())) == ids(turns[1])[:1]


def test_a_remote_job_is_found_fetched_and_deleted_and_waiting_holds_no_lock(client, keys, tmp_path):
    with serve(tmp_path) as server:
        remote = hushloop.Remote(server.url)
        job = remote.submit(keys, "ROMEO:", label="first", tokens=1, **TEST)
        # Another thread can send the signal only if the blocked call has released the GIL.
        with server.frozen(), pytest.raises(KeyboardInterrupt):
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
            remote.wait(job)
        never = remote.cancel(remote.submit(keys, "O", tokens=20, **TEST))
        with pytest.raises(hushloop.ServerError, match="cancelled, with 0 of 20"):
            remote.fetch(client, never)
        assert remote.wait(remote.find(keys, "first")).status == "completed"
        assert ids(remote.fetch(client, job.id)) == plain("ROMEO:", tokens=1)
        remote.delete(job)
        assert [own.id for own in remote.jobs()] == [never.id]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait() == -signal.SIGINT


def test_a_value_out_of_range_never_passes_as_an_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("HUSHLOOP_CACHE", str(tmp_path))
    program("calibrate", "--margin", "0.3", "--context", "64", "--start-token")
    options = {"mode": "simulate", "start_token": True, **TEST}
    with pytest.warns(hushloop.StatusWarning, match="out_of_range") as caught:
        answer = hushloop.generate("0000000000", **options)
    assert (answer.status, answer.tokens[-1].id, caught[0].filename) == ("out_of_range", None, __file__)
    with pytest.raises(hushloop.OutOfRangeError):
        hushloop.classify("0000000000", ["A", "B"], **options)


def test_bad_input_is_an_error_that_names_its_cause(client, engine, keys):
    for kind, cause, call in [
        (hushloop.PromptError, "empty", lambda: hushloop.generate("")),
        (hushloop.PromptError, "surrogate", lambda: hushloop.generate("secret\ud800")),
        (hushloop.PromptError, "message 1", lambda: hushloop.generate([{"content": "secret"}])),
        (hushloop.UsageError, "as a string", lambda: hushloop.generate(b"secret")),
        (hushloop.UsageError, "as a list", lambda: hushloop.generate_batch("secret")),
        (hushloop.UsageError, "as a list", lambda: hushloop.generate_batch({"prompt": "secret"})),
        (hushloop.UsageError, "max_tokens", lambda: hushloop.generate("secret", max_tokens=None)),
        (hushloop.UsageError, "tokens must be", lambda: hushloop.generate("secret", tokens=True)),
        (hushloop.UsageError, "write_cache", lambda: hushloop.Engine.open("bundled", b"", save_cache="c")),
        (
            hushloop.UsageError,
            "waiting",
            lambda: engine.run(types.SimpleNamespace(read=lambda _: engine.run(b""))),
        ),
        (hushloop.ParamsError, "insecure", lambda: hushloop.Client.open(keys, params="secure-128-v1")),
        (hushloop.ParamsError, "insecure", lambda: client.encrypt("secret", params="secure-128-v1")),
        (hushloop.UsageError, "tokens must be", lambda: hushloop.generate("secret", tokens=-1)),
        (hushloop.UsageError, "simulate", lambda: hushloop.generate("secret", mode="Plain")),
        (hushloop.UsageError, "list of strings", lambda: hushloop.classify("secret", "ab")),
        (hushloop.UsageError, "binary mode", lambda: client.decrypt(io.StringIO("secret"))),
        (hushloop.ModelError, "missing", lambda: hushloop.generate("secret", model="./missing")),
        (hushloop.ContextError, "context of 32", lambda: client.encrypt("secret", tokens=99)),
        (hushloop.ParamsError, "insecure", lambda: hushloop.Engine.open("bundled", keys / "eval.keys")),
        (hushloop.FileError, "missing", lambda: engine.run("missing")),
        (hushloop.FileError, "truncated", lambda: engine.run(client.encrypt("secret")[:-99])),
        (hushloop.FileError, "secret key", lambda: client.encrypt("O", keys / "secret.key")),
    ]:
        with pytest.raises(kind, match=cause) as caught:
            call()
        assert cause == "secret key" or "secret" not in str(caught.value)
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(client)


def test_every_documented_option_is_read():
    for name in hushloop.Options.__annotations__:
        with pytest.raises(hushloop.UsageError, match=f"{name} must be"):
            hushloop.generate("O", **{name: object()})
        assert name in hushloop.Options.__doc__


def test_a_notebook_gets_a_bar_that_goes_away(monkeypatch):
    shown = []

    def display(content, **_):
        shown.append(content["text/html"])
        return types.SimpleNamespace(update=display)

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    monkeypatch.setattr("hushloop._progress._PATIENCE", 0)
    hushloop.generate("O", mode="simulate", **TEST)
    assert any("<progress" in markup and "Generating" in markup for markup in shown) and shown[-1] == ""
