"""A folded graph computes what the traced one did, with fewer operators."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch

from believer.train.exporting import folding
from believer.train.exporting.folding import fold
from believer.train.exporting.graphs import Wiring
from believer.train.exporting.tracing import graph_of
from tests.train.exporting.folding.graphs import Graph, RandomGraph
from tests.train.exporting.folding.graphs import run as compute


def kinds(model):
    return Counter(node.op_type for node in model.graph.node)


def assert_same(model, folded, feeds):
    for expected, actual in zip(compute(model, feeds), compute(folded, feeds), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, atol=1e-5 * (1 + np.abs(expected).max()))


def check_random_graph(seed):
    graph = RandomGraph(seed)
    model, before = graph.whole, graph.whole.SerializeToString()
    folded = fold(model)
    assert model.SerializeToString() == before
    onnx.checker.check_model(folded, full_check=True)
    assert (folded.graph.input, folded.opset_import) == (model.graph.input, model.opset_import)
    assert [port.name for port in folded.graph.output] == [port.name for port in model.graph.output]
    for lanes in (1, 5):
        feeds = graph.feeds(lanes)
        (*expected, best), (*actual, chosen) = compute(model, feeds), compute(folded, feeds)
        tolerance = 1e-4 * (1 + max(np.abs(each).max() for each in expected))
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance, strict=True)
        # The last output is an ArgMax of the first, and rounding may break a tie either way.
        axis = model.graph.node[-1].attribute[0].i
        largest = expected[0].max(axis, keepdims=True)
        picked = np.take_along_axis(expected[0], chosen.reshape(largest.shape), axis)
        assert chosen.shape == best.shape
        np.testing.assert_allclose(picked, largest, atol=tolerance)


def test_random_graphs_keep_their_results_under_every_rule(monkeypatch):
    rules, used = {rule for stage in folding.STAGES for rule in stage}, set()

    def watched(rule):
        def apply(*arguments):
            cheaper = rule(*arguments)
            used.update([] if cheaper is None else [rule])
            return cheaper

        return apply

    monkeypatch.setattr(folding, "STAGES", [list(map(watched, stage)) for stage in folding.STAGES])
    for seed in range(200):
        try:
            check_random_graph(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert used == rules


@pytest.mark.parametrize("clamped", [False, True])
@pytest.mark.parametrize(("offset", "spread"), [(1e3, 1e-2), (-1e6, 1.0), (0.9, 1e-5), (1e12, 1e7)])
def test_a_reading_with_a_large_offset_and_a_small_spread_keeps_its_precision(
    offset, spread, clamped
):
    graph = Graph()
    reading = graph.input(16)
    scaled = graph.op("Mul", graph.op("Sub", reading, [offset] * 16), [1 / spread] * 16)
    model = graph.model(
        graph.linear(graph.op("Clip", scaled, -10.0, 10.0) if clamped else scaled, 16, 8)
    )
    readings = offset + spread * graph.rng.normal(size=(64, 16))
    if clamped:
        readings[::2, ::3] += 1000 * spread
    assert_same(model, fold(model), {reading: readings.astype(np.float32)})


@pytest.mark.parametrize(
    ("scale", "limit", "left"),
    [(4.0, 10.0, set()), (40.0, 10.0, {"Sub", "Mul", "Clip"}), (1e5, np.inf, {"Sub"})],
    ids=["folded away", "the clamp is reached", "the mean would cancel"],
)
def test_standardised_indicators(scale, limit, left):
    graph = Graph()
    category = graph.input(8, dtype="int64")
    centred = graph.op("Sub", graph.floats(graph.op("Equal", category, [1] * 8)), [0.99999] * 8)
    clamped = graph.op("Clip", graph.op("Mul", centred, [scale] * 8), -limit, limit)
    model = graph.model(graph.linear(clamped, 8, 4))
    folded = fold(model)
    assert set(kinds(folded)) == {"Equal", "Cast", "Gemm"} | left
    assert_same(model, folded, {category: np.ones((3, 8), np.int64)})
    assert_same(model, folded, graph.feeds(20))


def test_an_infinite_mask_is_never_multiplied_by_zero():
    graph = Graph()
    allowed = graph.input(3, dtype="bool")
    scores = graph.op("Reshape", graph.linear(graph.input(4), 4, 6), [-1, 2, 3])
    mask = graph.op("Unsqueeze", graph.op("Where", allowed, 0.0, -np.inf), [1])
    model = graph.model(graph.op("Softmax", graph.op("Add", scores, mask)))
    assert_same(model, fold(model), graph.feeds(2) | {allowed: np.eye(2, 3, dtype=bool)})


@pytest.mark.parametrize(("offset", "pools"), [(1, 2), (2, 0)])
def test_only_true_halvings_become_pools(offset, pools):
    graph = Graph()
    image = graph.floats(graph.input(15, 15, 3, dtype="uint8"))
    for _ in range(2):
        image = graph.halve(graph.halve(image, 1, offset), 2)
    model = graph.model(image)
    assert kinds(fold(model))["AveragePool"] == pools
    assert_same(model, fold(model), graph.feeds(3))


def test_moves_along_the_batch_are_left_alone():
    graph = Graph()
    hidden = graph.linear(graph.input(4), 4, 6)
    merged = graph.linear(graph.op("Reshape", hidden, [-1, 3]), 3, 3)
    stacked = graph.linear(graph.op("Concat", *[graph.op("Neg", hidden)] * 2, axis=0), 6, 2)
    shorter = graph.op("Slice", hidden, [1], [99], [0])
    total = graph.op("ReduceSum", graph.op("Reshape", hidden, [-1, 2, 3]), [0])
    model = graph.model(graph.op("Reshape", merged, [-1, 6]), stacked, shorter, total)
    assert_same(model, fold(model), graph.feeds(4))


class Attention(torch.nn.Module):
    """A matrix memory, and a head that gives a mixture's moments in units of its own."""

    def __init__(self, heads, size, offset, spread):
        super().__init__()
        self.shape, self.offset, self.spread = (heads, size), offset, spread
        self.project = torch.nn.Linear(5, 4 * heads * size)
        self.head = torch.nn.Linear(heads * size, 3 + 3 * 4)

    def forward(self, named):
        reading, first, memory = named.values()
        projected = self.project((reading - self.offset) / self.spread)
        query, key, value, decay = (x.unflatten(1, self.shape) for x in projected.chunk(4, 1))
        matrix = memory.masked_fill(first[:, None], 0).unflatten(1, (*self.shape, -1))
        matrix = decay.sigmoid()[..., None] * matrix + key[..., None] * value[..., None, :]
        logits, means = self.head((query[..., None] * matrix).sum(2).flatten(1)).split([3, 12], 1)
        weights, means = logits.softmax(1)[..., None], means.unflatten(1, (3, 4))
        mean = (weights * means).sum(1)
        std = (weights * (means - mean[:, None]).square()).sum(1).sqrt()
        mean, std = mean * self.spread + self.offset, std * self.spread
        return {"next_memory": matrix.flatten(1), "mean": mean, "std": std}


@pytest.mark.parametrize(
    ("heads", "size", "offset", "spread"), [(2, 4, 1e6, 3.0), (4, 16, 0.0, 1e-8)]
)
def test_a_matrix_memory_and_an_estimate_in_its_own_units(heads, size, offset, spread):
    torch.manual_seed(0)
    first, memory = torch.arange(6) % 2 == 0, torch.randn(6, heads * size**2)
    memory[first] = torch.nan  # It is ignored where an episode begins, whatever it holds.
    inputs = {"reading": offset + spread * torch.randn(6, 5), "first": first, "memory": memory}
    example = {name: tensor[:3] for name, tensor in inputs.items()}
    model = graph_of(Attention(heads, size, offset, spread).forward, example, is_ours=True)
    feeds = {name: tensor.numpy() for name, tensor in inputs.items()}
    for actual, expected in zip(compute(fold(model), feeds), compute(model, feeds), strict=True):
        np.testing.assert_allclose(
            actual, expected, rtol=2e-7, atol=1e-5 * expected.std(), equal_nan=False
        )


def test_an_exported_agent_is_folded_and_keeps_its_interface(run, exported):
    agent = run.load("best").build(run.config).agent
    traced = Wiring(agent).trace("whole", run.load_episodes("episodes").experience)
    shipped = onnx.load(exported)
    assert len(shipped.graph.node) <= 0.9 * len(traced.graph.node)
    assert (shipped.graph.input, shipped.graph.output) == (traced.graph.input, traced.graph.output)
    again = fold(shipped)
    assert (kinds(again), again.metadata_props) == (kinds(shipped), shipped.metadata_props)
