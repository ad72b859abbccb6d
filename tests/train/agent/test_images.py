import pytest
import torch

from believer.spec import Field
from believer.train.agent import encoders
from believer.train.config.schema import InputConfig


@pytest.mark.parametrize("levelled", [False, True])
@pytest.mark.parametrize("shape", [(75, 90, 3), (3, 150, 151)])
def test_a_batch_of_images_reads_the_same_in_pieces(shape, levelled, monkeypatch):
    field = Field(path=(), kind="box", dtype="uint8", shape=shape, low=(0,), high=(255,))
    encoder = encoders.ImageEncoder(field, levelled, InputConfig(), 8)
    images = torch.randint(256, (5, *shape), dtype=torch.uint8)
    encoder.fit(images)
    whole = encoder(images)
    monkeypatch.setattr(encoders, "CACHED_VALUES", 2 * field.size)
    assert torch.equal(encoder(images), whole)
    assert encoder(images[:0]).shape == (0, 8)
