"""Reward functions. They run where they were defined, so nothing is pickled, and each rank's
`reward_command` relays its completions to them."""

import asyncio
import functools
import inspect
import json
import math
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from shardtune._error import Error
from shardtune._flags import Value
from shardtune._process import Wait, rest

Function = Callable[..., Any]


class _ProgramEnded(BaseException):
    """Ends a function that the program has given up waiting for."""


class _Server:
    def __init__(self, functions: Mapping[str, Function], path: Path, stack: ExitStack) -> None:
        self.failure: tuple[str, Exception] | None = None
        self._functions = functions
        self._stack = stack
        self._listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(path))
        self._listener.listen()
        self._relays: list[socket.socket] = []

    def wait(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        for ready in select.select([self._listener, *self._relays], [], [], seconds)[0]:
            if ready is self._listener:
                self._relays.append(self._stack.enter_context(ready.accept()[0]))
                continue
            # A relay that gets no answer ends, and the program then saves the run and says why.
            is_answered = False
            try:
                with suppress(_ProgramEnded, ConnectionError):
                    is_answered = self._answer(ready, process)
            finally:
                if not is_answered:
                    self._relays.remove(ready)
                    ready.close()

    def _answer(self, relay: socket.socket, process: subprocess.Popen[bytes]) -> bool:
        with relay.makefile("rb") as questions:
            question = questions.readline()
        if not question.endswith(b"\n") or self.failure:
            return False
        answer = {}
        for name, function in self._functions.items():
            arguments = json.loads(question)  # Each gets its own, to change as it likes.
            count = len(arguments["completions"])
            try:
                with _until_the_end_of(process):
                    answer[name] = _scores_of(_awaited(function(**arguments)), count)
            except Exception as error:
                self.failure = (name, error)
                return False
        relay.sendall(json.dumps(answer).encode() + b"\n", socket.MSG_NOSIGNAL)
        return True


@contextmanager
def served(options: Mapping[str, Value]) -> Iterator[tuple[Mapping[str, Value], Wait]]:
    """Gives the options for the program, and what to do while it runs."""
    given: Any = options.get("reward_funcs")
    rewards = list(given) if isinstance(given, list | tuple) else [given]
    if not any(map(callable, rewards)):
        yield options, rest
        return
    if options.get("reward_command") is not None:
        raise Error("reward_command cannot be used beside functions in reward_funcs; keep one")

    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rewards")
        server = _Server(_by_name(rewards), path, stack)
        relay = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_relay.py")), str(path)]
        changed: dict[str, Value] = {
            "reward_funcs": [reward for reward in rewards if not callable(reward)],
            "reward_command": shlex.join(relay),
        }
        if options.get("reward_weights") is not None:
            changed["reward_weights"] = _names_first(options["reward_weights"], rewards)
        try:
            yield {**options, **changed}, server.wait
        except Error:
            if server.failure is None:
                raise
            name, error = server.failure
            raise Error(f"the reward {name} has failed: {type(error).__name__}: {error}") from error


def _by_name(rewards: list[Any]) -> dict[str, Function]:
    """Two lambdas, or two partials of one function, are told apart by a number."""
    taken = [reward for reward in rewards if not callable(reward)]
    functions: dict[str, Function] = {}
    for function in filter(callable, rewards):
        named = getattr(function, "func", function)
        name = stem = getattr(named, "__name__", type(named).__name__).strip("<>")
        number = 1
        while name in functions or name in taken:
            number += 1
            name = f"{stem}_{number}"
        functions[name] = function
    return functions


def _names_first(weights: Any, rewards: list[Any]) -> list[Any]:
    """The program takes the built-in rewards' weights before the command's."""
    if isinstance(weights, str) or not hasattr(weights, "__len__"):
        weights = str(weights).split(",")
    weights = list(weights)
    if len(weights) < len(rewards):
        raise Error(f"reward_weights has {len(weights)} numbers for {len(rewards)} reward_funcs")
    order = sorted(range(len(rewards)), key=lambda index: callable(rewards[index]))
    return [weights[index] for index in order] + weights[len(rewards) :]


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, since a client or a semaphore stays bound to the first that it meets. It
    has a thread of its own, because a notebook's already runs a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _awaited(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result
    future = asyncio.run_coroutine_threadsafe(result, _event_loop())
    try:
        return future.result()
    finally:
        future.cancel()


def _scores_of(result: Any, count: int) -> list[float | None]:
    if isinstance(result, str | Mapping) or not hasattr(result, "__iter__"):
        raise TypeError(f"it returned {type(result).__name__}, not a list of numbers")
    scores = [None if score is None else float(score) for score in result]
    if len(scores) != count:
        raise ValueError(f"it returned {len(scores)} values for {count} completions")
    if not all(score is None or math.isfinite(score) for score in scores):
        raise ValueError("it returned NaN or infinity; return None where it does not apply")
    return scores


@contextmanager
def _until_the_end_of(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Only the main thread can be interrupted. Functions run there if the call does, since some
    set alarms."""

    def check(*_: object) -> None:
        if process.poll() is not None:
            raise _ProgramEnded

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.getsignal(signal.SIGCHLD) or signal.SIG_DFL
            stack.callback(signal.signal, signal.SIGCHLD, before)
            signal.signal(signal.SIGCHLD, check)
        check()
        yield
