"""Train, compare and use agents. All that the command line does is here."""

import os

import lazy_loader

# ONNX Runtime reports to its maker unless this is set before it is imported. Workers come this way too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
