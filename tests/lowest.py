"""Prints the requirements of `make test-lowest`: each that serving has, at its lowest version."""

import re
import tomllib
from pathlib import Path

TOOLS = ["grpcio-tools", "hypothesis", "onnx", "psutil", "pytest", "pyyaml", "trustme"]

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["redis"]:
    print(re.sub(r">=([\d.]+)[^;]*", r"==\1", requirement))
print(*TOOLS, sep="\n")
