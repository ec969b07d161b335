"""The types of the arguments that calls share."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol, TypedDict

from hushloop._native import History
from hushloop._progress import Event


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> int | None: ...


Path = str | os.PathLike[str]
Source = bytes | bytearray | Path | Readable
Sink = Path | Writable
Prompt = str | Sequence[Mapping[str, object]]
Progress = bool | Callable[[Event], object] | None


class ServerOptions(TypedDict, total=False):
    """The options of the server's side, none of which is private."""

    #: The preset: "secure-128-v2", or "insecure-test", which protects nothing and is refused unless named.
    params: str
    #: "cpu", "cuda" or "opencl", each with an optional ":NUMBER".
    device: str
    #: The folder for calibrations.
    cache: Path
    selection: Literal["square", "cutmax"]
    schemes: Literal["auto", "ckks", "tfhe"]
    placement: Literal["search", "rule"]


class CommonOptions(ServerOptions, total=False):
    """All options but `choices`, which `classify` takes as an argument."""

    #: The tokens to generate, by default 4.
    tokens: int
    mode: Literal["encrypted", "simulate", "plain"]
    #: The most positions that prefix, prompt and new tokens may take together.
    context: int
    #: True hides the prompt's length within a bucket, False shows it, and a number is the length to show.
    padding: bool | int
    #: Text before the prompt. It is encrypted like the prompt.
    system: str
    #: A system text that the server reads.
    public_system: str
    #: Encrypted text with which the answer starts.
    answer_prefix: str
    chat_template: bool
    template_vars: Mapping[str, object]
    start_token: bool
    #: Up to 2. The default, 0, takes the best token.
    temperature: float
    seed: int | None
    ignore_eos: bool
    #: Ask for the next token's logits, and no tokens.
    score: bool
    #: Have the job's KV cache kept for follow-ups.
    keep: bool
    #: Make the request a follow-up.
    after: History | None
    #: For `run`, the kept cache that a follow-up reads, and the one that it writes.
    read_cache: Path
    save_cache: Path
    #: It protects secret.key. The default is HUSHLOOP_PASSPHRASE.
    passphrase: str
    #: Refuse a manifest whose tokenizer or chat template is not this model's.
    expect_model: Path
    #: For `plan`, a batch of so many prompts, or a follow-up to a response or a first turn of N tokens.
    batch: int
    plan_after: Path
    plan_after_tokens: int
    #: False for silence, or a function that takes each `Event`.
    progress: Progress


class Options(CommonOptions, total=False):
    """The keyword arguments of a job. One dict can serve every step, and each reads those that concern it.

    For the answer: tokens, temperature, seed, ignore_eos, score, choices.
    For the prompt: system, public_system, answer_prefix, chat_template, template_vars, start_token.
    For its length: padding, context.
    For the computation: mode, params, device, cache, selection, schemes, placement, progress.
    For conversations: keep, after, read_cache, save_cache.
    For keys: passphrase, expect_model.
    For plans: batch, plan_after, plan_after_tokens.
    """

    #: The answers whose probabilities are read from the logits. They imply `score`.
    choices: Sequence[str]
