"""What calls return. The fields are those of the program's JSON."""

import json
import warnings
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["ok", "near_tie", "after_tie", "out_of_range"]

#: From the worst down.
_MEANINGS: dict[Status, str] = {
    "out_of_range": "a value left the range that the circuit covers, so the answer stops before it",
    "near_tie": "tokens were almost tied, so the answer may differ from the plain model's",
    "after_tie": "an earlier turn had a near tie, so the answer may differ from the plain model's",
}


class StatusWarning(UserWarning):
    """An answer has a status other than "ok", or its job is not completed."""


# By default Python shows a warning only once for each line, which would hide later answers of a loop.
warnings.filterwarnings("always", category=StatusWarning, append=True)


def warn(message: str) -> None:
    warnings.warn(message, StatusWarning, stacklevel=2)


@dataclass(frozen=True)
class Token:
    """One generated token. It has no `id` if it is out of range, and a `gap` only in plain mode."""

    id: int | None
    status: Status
    gap: float | None = None


@dataclass(frozen=True)
class Step:
    """The work that gave one token."""

    kind: str
    context: int
    bootstraps: int
    lookups: int
    seconds: float


@dataclass(frozen=True)
class Answer:
    """What the model wrote, or for a scoring job the `probabilities` of its choices.

    `status` is the worst among its tokens and its end token. `secure` says whether it was computed under
    encryption at 128 bits. Only the calls that play both sides know `prompt_ids` and `steps`.
    """

    text: str
    status: Status
    finish_reason: Literal["stop", "length", "out_of_range"]
    secure: bool
    probabilities: dict[str, float] | None
    tokens: list[Token] = field(repr=False)
    end_status: Status | None = field(repr=False)
    prompt_ids: list[int] | None = field(repr=False)
    steps: list[Step] | None = field(repr=False)


def steps(text: str) -> list[Step]:
    return [Step(**step) for step in json.loads(text)]


def answer(text: str) -> Answer:
    given = json.loads(text)
    tokens = [Token(**token) for token in given.get("tokens", [])]
    statuses = {given.get("status"), given.get("end_status"), *(token.status for token in tokens)}
    status: Status = next((status for status in _MEANINGS if status in statuses), "ok")
    if status != "ok":
        warnings.warn(f"{status}: {_MEANINGS[status]}", StatusWarning, stacklevel=2)
    return Answer(
        text=given.get("text", ""),
        status=status,
        finish_reason=given.get("finish_reason", "out_of_range" if status == "out_of_range" else "stop"),
        secure=given["secure"],
        probabilities={own["text"]: own["probability"] for own in given["choices"]}
        if "choices" in given
        else None,
        tokens=tokens,
        end_status=given.get("end_status"),
        prompt_ids=given.get("prompt_ids"),
        steps=[Step(**step) for step in given["steps"]] if "steps" in given else None,
    )
