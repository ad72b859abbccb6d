"""Train agents that act on partial information, and serve them over gRPC."""

import os

# onnxruntime reads this once, when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# minigrid imports pygame, whose greeting would go to stdout.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
