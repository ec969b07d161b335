"""Runs a pretrained language model on an encrypted prompt.

`generate` and `classify` play both sides in one process. `Client` and `Engine` are the two sides apart,
`Remote` talks to `hushloop serve`, and `plan` tells what a job will cost. `Options` lists the keyword
arguments that they share.
"""

from hushloop._errors import (
    ContextError,
    DeviceError,
    Error,
    FileError,
    MismatchError,
    ModelError,
    OutOfRangeError,
    ParamsError,
    PassphraseError,
    PromptError,
    ResourcesError,
    ServerError,
    UsageError,
)
from hushloop._native import (
    VERSION,
    Client,
    Conversation,
    Engine,
    History,
    Job,
    Model,
    Plan,
    Remote,
    classify,
    generate,
    generate_batch,
    generate_chat,
    plan,
    run,
    write_manifest,
)
from hushloop._options import Options
from hushloop._progress import Event
from hushloop._results import Answer, StatusWarning, Step, Token

__version__ = VERSION
__all__ = [
    "Answer",
    "Client",
    "ContextError",
    "Conversation",
    "DeviceError",
    "Engine",
    "Error",
    "Event",
    "FileError",
    "History",
    "Job",
    "MismatchError",
    "Model",
    "ModelError",
    "Options",
    "OutOfRangeError",
    "ParamsError",
    "PassphraseError",
    "Plan",
    "PromptError",
    "Remote",
    "ResourcesError",
    "ServerError",
    "StatusWarning",
    "Step",
    "Token",
    "UsageError",
    "classify",
    "generate",
    "generate_batch",
    "generate_chat",
    "plan",
    "run",
    "write_manifest",
]
