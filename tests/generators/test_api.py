"""The promises of docs/python.md that concern the Python API as a whole."""

import multiprocessing
import re
import runpy
import subprocess
import sys

import pytest
from support import REPOSITORY_ROOT

HOST_SETTINGS_SCRIPT = """
import gc, logging, os, cv2, PIL.Image

def get_settings():
    levels = [logging.getLogger(name).level for name in (None, "fontTools")]
    return PIL.Image.MAX_IMAGE_PIXELS, cv2.getNumThreads(), levels, gc.get_threshold(), os.getenv("OMP_NUM_THREADS")

cv2.setNumThreads(3)
expected = get_settings()

from inkmill.generators.make import Recipe, make
from inkmill.shards.dataset import Dataset

make("words", Recipe(count=2), workers=1)
list(Dataset("words"))
assert get_settings() == expected, (get_settings(), expected)
"""


@pytest.fixture
def fork_by_default():
    """Make `DataLoader` fork its workers, which saves importing torch in each of them."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(start_method, force=True)


@pytest.mark.slow
def test_library_changes_no_setting_of_host_process(tmp_path):
    subprocess.run([sys.executable, "-c", HOST_SETTINGS_SCRIPT], cwd=tmp_path, check=True)


@pytest.mark.slow
@pytest.mark.usefixtures("fork_by_default")
def test_documented_examples_run_as_scripts(tmp_path, monkeypatch):
    page = (REPOSITORY_ROOT / "docs" / "python.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 4
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)
    monkeypatch.setattr("inkmill.generators.stream.STREAM_BLOCK_SIZE", 16)
    for index, example in enumerate(examples):  # Later examples read the dataset that the first one writes.
        script_path = tmp_path / f"example_{index}.py"
        script_path.write_text(example, "utf-8")
        runpy.run_path(str(script_path), run_name="__main__")
    assert (tmp_path / "note.png").exists()
