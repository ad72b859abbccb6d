"""Training and export. This half needs torch: install `believer[train]`."""

import importlib.util

from believer.errors import BelieverError

if _missing := [
    name
    for name in (
        "torch",
        "filelock",
        "matplotlib",
        "onnx",
        "onnxscript",
        "optree",
        "safetensors",
        "tensorboard",
    )
    if importlib.util.find_spec(name) is None
]:
    raise BelieverError(
        f"training needs {_missing[0]}: install believer again with its `train` extra, as in "
        '`pip install ".[train]"` in its source folder'
    )

from believer.train.exporting.writing import export
from believer.train.launch import train
from believer.train.run.folder import Run
from believer.train.run.hooks import Progress

__all__ = ["Progress", "Run", "export", "train"]
