"""However Python stops, a run saves, and nothing is left running."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import shardtune
from conftest import JOB

ENDLESS = {
    **JOB,
    "model_name_or_path": str(JOB["model_name_or_path"]),
    "max_steps": 10**7,
    "save_steps": 10**7,
}


@pytest.fixture(params=[1, 2], ids=["one rank", "two ranks"])
def script(request):
    """A script that has shown a step, in a process group of its own, as under a terminal."""
    # Whatever started the tests in the background may have had SIGINT ignored.
    code = (
        "import shardtune, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"shardtune.train(**{ENDLESS!r}, ranks={request.param})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert any("step 2/" in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def check_that_it_continues(capsys):
    state = shardtune.status("output")
    assert state["state"] == "stopped"
    step = state["step"]
    # Naming the checkpoint allows the run a nearer end.
    checkpoint = f"output/checkpoints/step-{step:06}.h5"
    run = shardtune.train(**{**ENDLESS, "max_steps": step + 2}, resume_from_checkpoint=checkpoint)
    assert f"resuming after step {step}," in capsys.readouterr().err
    assert [row["step"] for row in run.metrics] == list(range(1, step + 3))


def test_ctrl_c_saves_before_it_is_raised(script, capsys):
    os.killpg(script.pid, signal.SIGINT)
    log = script.stderr.read()
    assert "which is saved" in log
    assert log.endswith("KeyboardInterrupt\n")
    check_that_it_continues(capsys)


def test_a_python_that_is_killed_leaves_a_checkpoint_and_no_job(script, capsys):
    job = Path("/proc", str(shardtune.status("output")["pid"]), "exe")
    script.kill()
    deadline = time.monotonic() + 60
    while job.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    check_that_it_continues(capsys)


def test_a_stop_from_elsewhere_is_an_error_that_says_what_was_saved(script):
    os.kill(shardtune.status("output")["pid"], signal.SIGTERM)
    assert "shardtune.Error: stopped after step" in script.stderr.read()


def test_a_second_ctrl_c_ends_a_job_that_does_not_stop(script):
    job = shardtune.status("output")["pid"]
    os.kill(job, signal.SIGSTOP)
    os.killpg(script.pid, signal.SIGINT)
    time.sleep(1)  # longer than an echo of the first
    os.killpg(script.pid, signal.SIGINT)
    assert script.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
    assert not Path("/proc", str(job), "exe").exists()
