"""The exceptions. Their messages name the cause and the remedy, and never quote a prompt."""


class Error(Exception):
    """Why a call failed. `kind` is the program's `error_kind`."""

    kind = "error"


class UsageError(Error, TypeError, ValueError):
    """An option is unknown, or an argument has the wrong type or value."""

    kind = "usage"


class PromptError(Error):
    """The prompt or an option of it cannot be used."""

    kind = "prompt"


class ContextError(Error):
    """The job does not fit the context, or the context does not fit the model."""

    kind = "context"


class ModelError(Error):
    """The model cannot be found, read or run under encryption."""

    kind = "model"


class ParamsError(Error):
    """The parameters are unknown, differ from those named, or are insecure and not named."""

    kind = "params"


class FileError(Error):
    """A file cannot be read or written, is damaged, or is of the wrong kind."""

    kind = "file"


class MismatchError(Error):
    """Keys, request, response and model do not belong together."""

    kind = "mismatch"


class ResourcesError(Error):
    """There is too little memory, or the system refused a thread or lost a worker."""

    kind = "resources"


class ServerError(Error):
    """A server cannot be reached, or refuses a call."""

    kind = "server"


class DeviceError(Error):
    """A device is unknown, missing or too small, or it has failed."""

    kind = "device"


class PassphraseError(Error):
    """The secret key has a passphrase, and none or another was given."""

    kind = "passphrase"


class OutOfRangeError(Error):
    """A value left the range that the circuit covers, so there are no probabilities."""

    kind = "out_of_range"


_CLASSES = {own.kind: own for own in Error.__subclasses__()}


def of_kind(kind: str, message: str) -> Error:
    return _CLASSES.get(kind, Error)(message)
