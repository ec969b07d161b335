"""Spreads independent requests over the workers of a Ray cluster. It needs `pip install "hushloop[ray]"`.

A worker gets the model's name, the evaluation keys and requests. Each file's kind is checked before it leaves
this process, so a secret key that is given by mistake reaches no worker.
"""

from __future__ import annotations

import io
import os
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError

from hushloop import _native
from hushloop._errors import DeviceError, Error, FileError, ResourcesError, UsageError
from hushloop._options import Path, ServerOptions, Source

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["PartialError", "run"]

#: The keys travel in pieces, so that no process holds their whole file beside the loaded keys.
_PIECE_BYTES = 32 << 20
#: A request that has lost this many workers is given up, since it may be what kills them.
_ATTEMPTS = 3


class PartialError(Error):
    """Some requests have no response. `results` has the response or the error of each, so no work is lost."""

    kind = "partial"

    def __init__(self, results: list[bytes | Error]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        failed = [(index, own) for index, own in enumerate(self.results) if isinstance(own, Error)]
        index, error = failed[0]
        return f"{len(failed)} of {len(self.results)} requests failed. That at index {index}: {error}"


def run(
    requests: Iterable[Source],
    *,
    model: Path,
    eval_keys: Source,
    workers: int,
    cpus: int | None = None,
    gpus: float = 0,
    memory: int | None = None,
    on_response: Callable[[int, bytes], object] = lambda index, response: None,
    **options: Unpack[ServerOptions],
) -> list[bytes]:
    """Answers `requests`, in their order, on up to so many `workers` of the cluster that Ray has joined.

    Each worker loads `model`, which is a name or a folder that its machine has, and the keys once. It
    reserves `cpus` cores, `gpus` and `memory` bytes, and waits for a node that has them. By default it takes
    as many cores as most nodes have. The request of a lost worker runs again. If any request fails, the
    others still run, and PartialError has their responses. `on_response` gets each response with its index
    as soon as it is there, so that it can be saved.
    """
    if unknown := options.keys() - ServerOptions.__annotations__.keys():
        raise UsageError(f"a worker takes no option {min(unknown)!r}. Give it to the client")
    if workers < 1 or not isinstance(model, str | os.PathLike) or isinstance(requests, str | bytes):
        raise UsageError(
            "give a list of requests, the name or the folder of a model, and at least one worker"
        )
    jobs = [b"".join(_pieces(request)) for request in requests]
    for index, job in enumerate(jobs):
        _native.require_request(job, f"the request at index {index}")
    pieces = _pieces(eval_keys)
    _native.require_keys(first := next(pieces, b""))
    if not jobs:
        return []

    keys = [ray.put(first), *(ray.put(piece) for piece in pieces)]
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    sizes = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
    cpus = cpus or statistics.mode(sorted(filter(None, sizes), reverse=True) or [1])
    kind = ray.remote(_Worker).options(num_cpus=cpus, num_gpus=gpus, memory=memory)
    results = _Pool(kind, (os.fspath(model), keys, cpus, options), jobs).run(
        min(workers, len(jobs)), on_response
    )
    responses = [own for own in results if isinstance(own, bytes)]
    if len(responses) < len(results):
        raise PartialError(results)
    return responses


def _pieces(source: Source) -> Iterator[bytes]:
    if isinstance(source, str | os.PathLike):
        try:
            with open(source, "rb") as file:
                yield from _pieces(file)
        except OSError as error:
            raise FileError(f"cannot read {os.fspath(source)!r}: {error.strerror}") from error
    else:
        stream = io.BytesIO(source) if isinstance(source, bytes | bytearray) else source
        if isinstance(stream, io.TextIOBase) or not hasattr(stream, "read"):
            raise UsageError("give a file as bytes, a path or a binary file object")
        while piece := stream.read(_PIECE_BYTES):
            yield piece


class _StoredFile:
    """Reads a file whose pieces are in Ray's object store."""

    def __init__(self, pieces: list[Any]) -> None:
        self.pieces, self.current = deque(pieces), io.BytesIO()

    def read(self, size: int, /) -> bytes:
        while not (data := self.current.read(size)) and self.pieces:
            self.current = io.BytesIO(ray.get(self.pieces.popleft()))
        return data


class _Worker:
    """An error that any worker would meet comes back as a value. One that is raised loses the worker."""

    def load(self, model: str, keys: list[Any], cpus: int, options: ServerOptions) -> Error | None:
        os.environ["RAYON_NUM_THREADS"] = str(cpus)
        try:
            self.engine = _native.Engine.open(model, _StoredFile(keys), progress=False, **options)
        except Error as error:
            return error
        return None

    def answer(self, request: bytes) -> bytes | Error:
        try:
            return self.engine.run(request)
        except (DeviceError, ResourcesError):
            raise
        except Error as error:
            return error


class _Pool:
    """Gives requests only to workers that have loaded the keys, so one without a node holds nothing up."""

    def __init__(self, kind: Any, setup: tuple[object, ...], jobs: list[bytes]) -> None:  # noqa: ANN401
        self.kind, self.setup, self.jobs = kind, setup, jobs
        self.waiting = deque(range(len(jobs)))
        self.results: dict[int, bytes | Error] = {}
        #: For each call under way, its worker and the index of its request, which is None while it loads.
        self.calls: dict[Any, tuple[Any, int | None]] = {}
        self.idle: list[Any] = []
        self.losses: Counter[int | None] = Counter()
        self.load_error: Error = ResourcesError("no worker lived to load the keys. Check their memory")

    def run(self, workers: int, on_response: Callable[[int, bytes], object]) -> list[bytes | Error]:
        try:
            for _ in range(workers):
                self.hire()
            while self.calls and len(self.results) < len(self.jobs):
                [call], _ = ray.wait(list(self.calls))
                index = self.calls[call][1]
                self.settle(call, workers)
                if index is not None and isinstance(response := self.results.get(index), bytes):
                    on_response(index, response)
                while self.idle and self.waiting:
                    worker, index = self.idle.pop(), self.waiting.popleft()
                    self.calls[worker.answer.remote(self.jobs[index])] = (worker, index)
        finally:
            for worker in [*self.idle, *(worker for worker, _ in self.calls.values())]:
                ray.kill(worker)
        if not self.results:
            raise self.load_error
        return [self.results.get(index, self.load_error) for index in range(len(self.jobs))]

    def hire(self) -> None:
        worker = self.kind.remote()
        self.calls[worker.load.remote(*self.setup)] = (worker, None)

    def settle(self, call: Any, workers: int) -> None:  # noqa: ANN401
        worker, index = self.calls.pop(call)
        try:
            outcome = ray.get(call)
        except RayError as loss:
            ray.kill(worker)
            self.losses[index] += 1
            cause = loss.cause if isinstance(loss, RayTaskError) else loss
            if index is None:
                self.load_error = ResourcesError(f"no worker could load the keys: {cause}")
            elif self.losses[index] < _ATTEMPTS:
                self.waiting.appendleft(index)
            else:
                self.results[index] = ResourcesError(f"its worker was lost {_ATTEMPTS} times: {cause}")
            if self.losses[None] < _ATTEMPTS * workers:
                self.hire()
            return
        if index is None and outcome is not None:
            self.load_error = outcome
            ray.kill(worker)
            return
        if index is not None:
            self.results[index] = outcome
        self.idle.append(worker)
