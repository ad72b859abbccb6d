"""Reports and sweeps. Like training, this needs `believer[train]`."""

import believer.train  # noqa: F401  It says what to install, where torch is missing.
from believer.study.page import report
from believer.study.sweeping import sweep

__all__ = ["report", "sweep"]
