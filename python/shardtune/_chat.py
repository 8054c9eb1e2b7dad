"""One side of `chat --json`: it sends each message once the last is answered."""

import json
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from shardtune._error import Error


def typed_messages() -> Iterator[str]:
    """Until an empty line, which a notebook's box can give as well as a terminal."""
    with suppress(EOFError):
        while message := input("> ").strip():
            yield message


class Conversation:
    def __init__(self, messages: Iterable[str], *, is_shown: bool) -> None:
        self.answers: list[str] = []
        self._messages = iter(messages)
        self._is_shown = is_shown
        self._is_our_turn = False
        self._unread = ""

    def hear(self, output: str) -> None:
        *lines, self._unread = (self._unread + output).split("\n")
        for event in map(json.loads, lines):
            if "answer" in event:
                self.answers.append(event["answer"])
            if self._is_shown and "ready" not in event:
                print(event.get("text", "\n"), end="", flush=True)
            self._is_our_turn = "text" not in event

    def wait(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        assert process.stdin is not None
        if not self._is_our_turn:
            time.sleep(seconds)
            return
        message = next(self._messages, None)
        if message is not None and not (isinstance(message, str) and message.strip()):
            raise Error(f"messages: expected texts that are not blank, not {message!r}")
        self._is_our_turn = message == "/new"  # which gets no answer
        with suppress(BrokenPipeError):  # The program's own message says why it has ended.
            if message is None:
                process.stdin.close()
            else:
                process.stdin.write(json.dumps(message).encode() + b"\n")
                process.stdin.flush()
