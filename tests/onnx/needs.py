"""Imported first, it skips a file of tests where their packages are not installed."""

import importlib.util
import unittest

if not all(importlib.util.find_spec(name) for name in ("numpy", "onnxruntime", "google", "PIL")):
    raise unittest.SkipTest("needs numpy, onnx, onnxruntime and pillow")
