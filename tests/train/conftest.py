import pytest

from believer.train import export
from tests.train.toys import Recall, quickly


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished run on Recall. Copy it before changing it."""
    return quickly(Recall, tmp_path_factory.mktemp("recall") / "run")


@pytest.fixture(scope="session")
def exported(run):
    return export(run, run.path.with_name("recall.onnx"), split=True)
