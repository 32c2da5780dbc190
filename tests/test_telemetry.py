"""Left to itself, ONNX Runtime writes a device id into the home folder and reports to its maker."""

import os
import subprocess
import sys

import pytest

# Should this test ever fail, it does so before ONNX Runtime can send anything.
GUARD = """
import os, runpy, sys

def guard(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        print("telemetry is on", file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(guard)
"""
SESSION = """
ort = sys.modules["onnxruntime"]
from onnxruntime.datasets import get_example
ort.InferenceSession(get_example("sigmoid.onnx"))
"""
WAYS_IN = {
    "the package": "import glimpsegym.runners.scoring.export",
    "a worker": "import glimpsegym.runners.studies.worker, onnxruntime",
    "the example": "runpy.run_path('examples/read_onnx.py')",
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_fresh_home_folder_gets_no_device_id(way, root, tmp_path):
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    homes = dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(tmp_path))
    subprocess.run(
        [sys.executable, "-c", GUARD + WAYS_IN[way] + SESSION], env=kept | homes, cwd=root, check=True
    )
    assert not [file for file in tmp_path.rglob("*") if "onnxruntime" in file.name or "deviceid" in file.name]
