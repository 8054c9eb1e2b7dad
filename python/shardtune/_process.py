"""Runs the program to its end: shows its log, stops it on an interrupt, and raises its errors."""

import codecs
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from shardtune import _program
from shardtune._error import Error

_POLL_SECONDS = 0.05
# `timeout`, and other programs that pass a signal on, deliver one Ctrl-C twice.
_ECHO_SECONDS = 0.25
_STOPPED = 75
# A message runs to the next one, or to a notice of mpirun's.
_MESSAGE = re.compile(r"^\[\d\d:\d\d:\d\d\] (.*?)(?=^\[\d\d:\d\d:\d\d\] |^-{20}|\Z)", re.M | re.S)


# What Python does for a moment, while the program runs.
Wait = Callable[[subprocess.Popen[bytes], float], None]
# What it does with each new piece of a stream.
Show = Callable[[str], None]


def rest(_: subprocess.Popen[bytes], seconds: float) -> None:
    time.sleep(seconds)


def shown_on(stream: IO[str]) -> Show:
    def show(text: str) -> None:
        # A log that nobody reads any more stops nothing.
        with suppress(OSError):
            print(text, end="", file=stream, flush=True)

    return show


class _Output:
    """One of the program's streams. It goes to a file, since a pipe would break when Python dies,
    and end mpirun before the ranks had saved."""

    def __init__(self, file: IO[bytes], show: Show | None) -> None:
        self._file = file
        self._show = show
        self._shown_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def show_news(self) -> None:
        if self._show is None:
            return
        while news := os.pread(self._file.fileno(), 1 << 16, self._shown_bytes):
            self._shown_bytes += len(news)
            self._show(self._decoder.decode(news))

    def text(self) -> str:
        self._file.seek(0)
        return self._file.read().decode(errors="replace")


def run(arguments: list[str], ranks: int, *, saves: bool, show: Show | None, wait: Wait) -> str:
    """Returns the standard output. If the command `saves`, an interrupt waits for it to."""
    # mpirun passes SIGUSR1 on and waits, but answers SIGTERM by killing the ranks.
    stop = signal.SIGUSR1 if saves else signal.SIGTERM
    kill = signal.SIGKILL if ranks == 1 else signal.SIGTERM
    tether = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_tether.py"))]
    command = [*tether, str(os.getpid()), str(stop.value), *_program.command(ranks), *arguments]

    with tempfile.TemporaryFile() as output_file, tempfile.TemporaryFile() as log_file:
        # A notebook shows what goes through sys.stderr, and not what a child writes to its own.
        log = _Output(log_file, shown_on(sys.stderr))
        output = _Output(output_file, show)
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if arguments[0] == "chat" else subprocess.DEVNULL,
            stdout=output_file,
            stderr=log_file,
            env=_program.environment(),
            # Ctrl-C goes to a whole process group, and must not reach mpirun.
            start_new_session=True,
        )
        try:
            _follow(process, wait, log, output)
        except BaseException:
            process.send_signal(stop)
            with suppress(KeyboardInterrupt):
                time.sleep(_ECHO_SECONDS)
            try:
                _follow(process, wait if saves else rest, log, output)
            finally:
                process.send_signal(kill)
                process.wait()
            raise
        if process.returncode != 0:
            raise Error(_explain(process.returncode, log.text()))
        return output.text()


def _follow(process: subprocess.Popen[bytes], wait: Wait, *streams: _Output) -> None:
    while True:
        has_ended = process.poll() is not None
        for stream in streams:
            stream.show_news()
        if has_ended:
            return
        wait(process, _POLL_SECONDS)


def _explain(status: int, log: str) -> str:
    messages = [message.strip() for message in _MESSAGE.findall(log)]
    errors = [text.removeprefix("error: ") for text in messages if text.startswith("error: ")]
    if errors:
        return "\n".join(errors)
    if status == _STOPPED and messages:
        return messages[-1]
    ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return "\n".join([f"the program {ending}", *log.splitlines()[-20:]])
