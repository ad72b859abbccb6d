"""Training and export. This half needs torch: install `believer[train]`."""

import importlib.util

from believer.errors import BelieverError

if importlib.util.find_spec("torch") is None:
    raise BelieverError('training needs torch: in the source folder, run `pip install ".[train]"`')

from believer.train.exporting import export
from believer.train.launch import train
from believer.train.runs import Run

__all__ = ["Run", "export", "train"]
