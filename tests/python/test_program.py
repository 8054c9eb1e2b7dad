"""How the program is found and started, by the module and by the command that pip installs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import certifi
import pytest

import shardtune
from conftest import CHECKOUT
from shardtune import _program


def script_at(path, body):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_the_program_is_told_this_python_unless_the_user_chose_one(monkeypatch, capsys):
    monkeypatch.setenv("SHARDTUNE", script_at("program", 'echo "$SHARDTUNE_PYTHON"'))
    monkeypatch.delenv("SHARDTUNE_PYTHON", raising=False)
    shardtune.doctor()
    monkeypatch.setenv("SHARDTUNE_PYTHON", "chosen")
    shardtune.doctor()
    assert capsys.readouterr().out.splitlines() == [sys.executable, "chosen"]


def test_a_program_that_dies_without_a_message_is_reported_with_its_last_words(monkeypatch):
    monkeypatch.setenv("SHARDTUNE", script_at("program", "echo loading >&2; kill -9 $$"))
    with pytest.raises(shardtune.Error, match="^the program was killed by signal 9\nloading$"):
        shardtune.doctor()


def test_a_missing_program_or_launcher_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(shardtune.Error, match="ranks=2 needs Open MPI's mpirun"):
        shardtune.doctor(ranks=2)
    monkeypatch.setenv("SHARDTUNE", "absent")
    with pytest.raises(shardtune.Error, match="absent is not a program"):
        shardtune.doctor()


def test_certificates_are_supplied_only_where_debians_are_missing(monkeypatch):
    for name in _program._CERTIFICATE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(_program, "_DEBIAN_CERTIFICATES", certifi.where())
    assert "SSL_CERT_FILE" not in _program.environment()
    monkeypatch.setattr(_program, "_DEBIAN_CERTIFICATES", "absent")
    assert "BEGIN CERTIFICATE" in Path(_program.environment()["SSL_CERT_FILE"]).read_text()
    monkeypatch.setenv("CURL_CA_BUNDLE", "chosen")
    assert "SSL_CERT_FILE" not in _program.environment()


def test_the_installed_command_becomes_the_bundled_program():
    shutil.copytree(CHECKOUT / "python/shardtune", "shardtune")
    script_at("shardtune/bin/shardtune", 'echo "$$ $1"; kill -PIPE $$')
    entry = [sys.executable, "-c", "from shardtune._program import main; main()", "two words"]
    environment = {**os.environ, "PYTHONPATH": "."}
    with subprocess.Popen(entry, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout.read() == f"{process.pid} two words\n"
    assert process.returncode == -signal.SIGPIPE
