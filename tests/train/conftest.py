import pytest

from believer.train import export
from tests.train.toys import SURPRISED, Cart, Recall, quickly


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A finished run on Recall. Copy it before changing it."""
    return quickly(Recall, tmp_path_factory.mktemp("recall") / "run")


@pytest.fixture(scope="session")
def exported(run):
    return export(run, run.path.with_name("recall.onnx"), split=True)


@pytest.fixture(scope="session")
def cart_run(tmp_path_factory):
    return quickly(Cart, tmp_path_factory.mktemp("cart") / "run", frames=48_000, **SURPRISED)


@pytest.fixture(scope="session")
def cart(cart_run):
    """A model with a nested estimate of the state, and a surprise."""
    return export(cart_run, cart_run.path.with_name("cart.onnx"))
