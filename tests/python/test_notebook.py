"""The example notebook runs as it is shipped."""

import re
from pathlib import Path

import nbclient
import nbformat

from conftest import CHECKOUT, MODELS


def test_the_notebook_shows_progress_learns_and_chats(tmp_path, monkeypatch):
    # A folder of the hub's name stands in for the model.
    Path("HuggingFaceTB").mkdir()
    Path("HuggingFaceTB/SmolLM2-135M-Instruct").symlink_to(MODELS / "llama")
    # So that the kernel is this Python, whatever kernels the user has.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(CHECKOUT / "examples/chat.ipynb", as_version=4)
    nbclient.execute(notebook, timeout=300)

    shown = {
        cell.id: "".join(output.text for output in cell.outputs)
        for cell in notebook.cells
        if cell.cell_type == "code"
    }
    assert "⟦" in shown["preview"]
    assert re.search(r"step 4/\d+ .* loss .* left", shown["train"])
    before, after = map(float, re.findall(r"\d+\.\d+", shown["losses"]))
    assert after < before
    assert re.findall(r"^(user|assistant): .", shown["ask"], re.M) == ["user", "assistant"] * 2
