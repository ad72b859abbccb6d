from types import SimpleNamespace

import pytest
import torch

from believer.train.objectives.plateau import Plateau


@pytest.mark.parametrize(
    ("errors", "allowed", "extra"),
    [
        ([[0.9, 0.5], [0.9, 0.4], [0.8, 0.45], [0.795, 0.4]], 1000, 200),
        ([[0.9], [0.9]], 1000, 0),
        ([[0.9], [0.8], [0.7], [0.6]], 100, 100),
        ([], 0, 0),
    ],
    ids=["while any error falls", "flat", "within its allowance", "a fixed count"],
)
def test_a_phase_waits_at_its_midpoint(errors, allowed, extra):
    measured = map(torch.tensor, errors)
    objective = SimpleNamespace(extra_updates=allowed, errors=lambda _: next(measured))
    plateau, updates = Plateau(objective, held_out=object()), 0
    while (progress := (updates - plateau.extra) / 20) < 1:
        plateau.count(progress)
        updates += 1
    assert updates == 20 + extra
