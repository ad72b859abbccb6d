"""Both of torch's exporters give a working model, and our own networks need only the quick one."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from believer.deploy.model import Model
from believer.train.exporting import tracing
from believer.train.exporting.graphs import Wiring
from believer.train.exporting.writing import compile_agent
from believer.train.run.scores import Scores
from tests.train.exporting.folding.graphs import run as compute
from tests.train.toys import untrained


def test_a_torch_without_its_tracer_gives_the_same_interface(monkeypatch):
    shared, _ = untrained(method="memoryless")  # It reads few of its inputs.
    played = shared.sources.played.frames.map(lambda tensor: tensor[:32].unflatten(0, (4, 8)))
    given = (Wiring(shared.networks.agent), played, Scores())
    quick = compile_agent(*given)
    monkeypatch.setattr(tracing, "_by_tracer", None)
    slow = compile_agent(*given)
    assert Model(slow).spec == Model(quick).spec
    one, other = (onnx.load_from_string(content).graph for content in (quick, slow))
    assert (one.input, one.output) == (other.input, other.output)


class Shapely(torch.nn.Module):
    """Computes with its weights alone, with its input's shape, and with empty tensors."""

    def __init__(self):
        super().__init__()
        self.lines = torch.nn.Buffer(torch.rand(2, 6))

    def forward(self, named):
        x, (slope, offset) = named["x"], self.lines.exp()
        wide = torch.cat([x[:, :0], x.float() * slope + offset], 1).unflatten(-1, (2, -1))
        pairs = x.reshape(-1, 2)  # Its first axis grows with the batch, but is not the batch.
        ones = x.new_ones(x.shape[0], 1)
        return {"y": wide / wide.shape[2], "z": torch.cat([pairs.diff().reshape(-1, 3), ones], 1)}


@pytest.mark.parametrize("lanes", [1, 2, 7])
def test_weights_and_fixed_sizes_settle_and_the_batch_does_not(lanes):
    module, x = Shapely(), torch.randn(lanes, 6)
    graph = tracing.graph_of(module.forward, {"x": torch.randn(3, 6)}, is_ours=True)
    onnx.checker.check_model(graph, full_check=True)
    assert not {"Exp", "Split", "Constant", "Cast"} & {node.op_type for node in graph.graph.node}
    expected = module({"x": x}).values()
    for actual, wanted in zip(compute(graph, {"x": x.numpy()}), expected, strict=True):
        np.testing.assert_allclose(actual, wanted.numpy(), atol=1e-6, strict=True)


def test_training_imports_no_exporter_and_export_no_compiler(run, tmp_path):
    script = (
        "import sys, believer.train; assert 'onnx' not in sys.modules\n"
        "believer.train.export(*sys.argv[1:]); assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, run.path, tmp_path / "model.onnx"], check=True)
