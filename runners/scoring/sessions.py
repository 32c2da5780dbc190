"""Runs an exported graph in ONNX Runtime."""

import onnxruntime
from torch import Tensor


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """On one thread of the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def as_input(images: Tensor) -> dict[str, object]:
    return {"images": images.cpu().permute(0, 2, 3, 1).contiguous().numpy()}
