"""Runs a user's functions for shoal, which sends each request as a line of JSON and reads a line in reply."""

from __future__ import annotations

import faulthandler
import functools
import importlib
import inspect
import itertools
import json
import math
import os
import random
import signal
import sys
import traceback
import types
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

LIFELINE = 3  # a pipe that closes when shoal ends
# A scheduler sends these to every process of a job. shoal needs the step's rewards before it can save and stop.
SPARED = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
# The arguments of datasets' map that cannot change a row.
IDLE_MAP_ARGUMENTS = {"batch_size", "desc", "keep_in_memory", "load_from_cache_file", "num_proc", "writer_batch_size"}


class Refusal(Exception):
    """A fault that needs no traceback."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class Config(dict[str, Any]):
    """As in axolotl, a key is also an attribute, and one that is not set is None."""

    def __missing__(self, key: str) -> None:
        return None

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__"):
            raise AttributeError(key)
        return self[key]


class LazyTokenizer:
    """Most transforms name a tokenizer and never use it, and transformers takes seconds to import."""

    def __init__(self, folder: str, template: str) -> None:
        self._folder, self._template = folder, template

    @functools.cached_property
    def _loaded(self) -> Any:
        try:
            transformers = importlib.import_module("transformers")
        except ModuleNotFoundError:
            raise Refusal(
                f"it uses its tokenizer, which needs transformers; install that for {sys.executable}"
            ) from None
        tokenizer = transformers.AutoTokenizer.from_pretrained(self._folder)
        tokenizer.chat_template = self._template or tokenizer.chat_template
        return tokenizer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loaded, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._loaded(*args, **kwargs)


@functools.cache
def find(name: str) -> Any:
    module_name, _, attribute = name.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module is there, and needs another
        file = module_name.replace(".", "/")
        raise Refusal(
            f"there is no module {module_name}; put {file}.py in the current folder or beside the config, "
            f"or install it for {sys.executable}"
        ) from None
    function = getattr(module, attribute, None)
    if not callable(function):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module_name]
        place = getattr(module, "__file__", None) or module_name
        raise Refusal(f"{place} has no function {attribute}; it has {', '.join(own[:20]) or 'none'}")
    return function


@functools.cache
def event_loop() -> Any:
    """One loop serves all calls, since a client that a function keeps is bound to it."""
    return importlib.import_module("asyncio").new_event_loop()  # the import would double the time to start


def finish(result: Any) -> Any:
    return event_loop().run_until_complete(result) if inspect.isawaitable(result) else result


def reseed(seed: str) -> None:
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(random.Random(seed).getrandbits(32))


def plain(value: Any) -> Any:
    """Returns the value as JSON can hold it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def describe(name: str) -> list[str]:
    """Returns the arguments that a reward cannot do without."""
    parameters = inspect.signature(find(name)).parameters.values()
    return [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def score(name: str, seed: str, arguments: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    function, count = find(name), len(arguments["completions"])
    extra: dict[str, list[Any]] = {}
    metrics: dict[str, list[float]] = {}

    def log_extra(column: str, values: list[Any]) -> None:
        extra.setdefault(column, []).extend(values)

    def log_metric(name: str, value: float) -> None:
        if math.isfinite(value):
            metrics.setdefault(name, []).append(float(value))

    trainer_state = types.SimpleNamespace(**state, is_local_process_zero=True, is_world_process_zero=True)
    arguments.update(trainer_state=trainer_state, log_extra=log_extra, log_metric=log_metric)
    parameters = inspect.signature(function).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        arguments = {key: value for key, value in arguments.items() if key in parameters}
    reseed(seed)
    result = finish(function(**arguments))
    if not isinstance(result, Iterable) or isinstance(result, (str, bytes, Mapping, set)):
        raise Refusal(f"it returned {result!r:.60}; return a list with a number for each completion")
    values = itertools.islice(result, 1000 * count)  # a generator may never end
    scores = [number(value, row if row < count else None) for row, value in enumerate(values)]
    return {"scores": scores, "extra": plain(extra), "metrics": plain(metrics)}


def number(value: Any, row: int | None) -> str:
    """Spells a score, since JSON has no NaN. None is the empty text."""
    if value is None:
        return ""
    try:
        if not isinstance(value, (str, bytes)):
            return repr(float(value))
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise Refusal(f"it returned {value!r:.60}; return a number, or None where it does not apply", row)


class Transform:
    """Treats a row as datasets' map does, with the function and the arguments that an axolotl transform returns."""

    def __init__(self, name: str, config: str, index: int, tokenizer: str, template: str) -> None:
        function, cfg = find(name), json.loads(config, object_hook=Config)
        reseed(f"{cfg.seed}/{index}")
        made = function(cfg, dataset_idx=index)
        self.function, given = made if isinstance(made, tuple) else (made, {})
        if not callable(self.function):
            raise Refusal(
                f"it returned {made!r:.60}; return a function of a row, alone or with a dict of map's arguments"
            )
        options = {key: value for key, value in given.items() if key not in IDLE_MAP_ARGUMENTS}
        removed = options.pop("remove_columns", None) or []
        self.removed = [removed] if isinstance(removed, str) else removed
        self.batched, self.indexed = options.pop("batched", False), options.pop("with_indices", False)
        self.keywords = dict(options.pop("fn_kwargs", None) or {})
        if options:
            raise Refusal(f"this version does not support the argument {min(options)} of map; remove it")
        if "tokenizer" in inspect.signature(self.function).parameters:
            self.keywords.setdefault("tokenizer", LazyTokenizer(tokenizer, template))
        self.indices = itertools.count()

    def apply(self, row: dict[str, Any]) -> Any:
        arguments: list[Any] = [row, next(self.indices)]
        if self.batched:
            arguments = [{key: [value] for key, value in row.items()}, arguments[1:]]
        changes = finish(self.function(*arguments[: 2 if self.indexed else 1], **self.keywords))
        if changes is not None and not isinstance(changes, Mapping):
            raise Refusal(f"it returned {changes!r:.60}; return a dict of columns")
        changes = dict(changes or {})
        if self.batched:
            if any(len(values) != 1 for values in changes.values()):
                raise Refusal(
                    "it changes the number of rows, which this version does not support; prepare them beforehand"
                )
            changes = {key: values[0] for key, values in changes.items()}
        kept = {key: value for key, value in row.items() if key not in self.removed and self.removed != ["__all__"]}
        return plain(kept | changes)


class Session:
    """Its methods are the requests."""

    describe, score = staticmethod(describe), staticmethod(score)
    row: int | None = None  # the one that is being transformed

    def open_transform(self, **arguments: Any) -> None:
        self.transform = Transform(**arguments)

    def transform_rows(self, rows: list[dict[str, Any]]) -> list[Any]:
        done: list[Any] = []
        for row in rows:
            self.row = len(done)
            done.append(self.transform.apply(row))
        return done

    def answer(self, line: bytes) -> str:
        self.row = None
        try:
            request = json.loads(line)
            return json.dumps({"result": getattr(self, request["do"])(**request["with"])})
        except Refusal as error:
            return json.dumps({"error": {"message": str(error), "row": self.row if error.row is None else error.row}})
        except BaseException as error:  # sys.exit too
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_ours(frame.filename)]
            message = "it raised " + "".join(traceback.format_exception_only(type(error), error)).strip()
            trace = "".join(traceback.format_list(frames[-20:]))
            return json.dumps({"error": {"message": message[:2000], "traceback": trace[-8000:], "row": self.row}})


def is_ours(file: str) -> bool:
    return file.startswith(("<shoal>", "<frozen importlib")) or file == importlib.__file__


def guard(replies: BinaryIO) -> None:
    """Forks a process that kills the whole group once shoal has ended. A thread could not: C code may hold the GIL."""
    if sys.platform != "win32":
        if os.fork() == 0:
            try:
                os.closerange(0, LIFELINE)
                os.closerange(LIFELINE + 1, replies.fileno() + 1)
                os.read(LIFELINE, 1)
                os.killpg(0, signal.SIGKILL)
            finally:
                os._exit(0)
        os.close(LIFELINE)
        faulthandler.register(signal.SIGQUIT, replies, all_threads=False)  # shoal asks where a function hangs
        os.register_at_fork(after_in_child=lambda: handle_signals(signal.SIG_DFL))


def handle_signals(handler: Any) -> None:
    for spared in SPARED:
        signal.signal(spared, handler)


def main() -> None:
    # The pipes move out of the way, so that nothing that a function prints or reads can touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    handle_signals(lambda *_: None)  # unlike SIG_IGN, a handler is not passed on to other programs
    guard(replies)
    faulthandler.enable()
    sys.path[:] = [os.getcwd(), *sys.path, *sys.argv[2:]]  # noqa: PTH109
    del sys.argv[1:]
    session = Session()
    for reply in itertools.chain(["\nready"], map(session.answer, requests)):
        replies.write(reply.encode() + b"\n")
        replies.flush()


if __name__ == "__main__":
    main()
