import pytest

from believer.train import export
from believer.train.exporting import tracing
from tests.train.toys import SURPRISED, Cart, Recall, quickly


@pytest.fixture(scope="session", autouse=True)
def _the_tracer_takes_all_of_our_networks():
    """Export would turn to torch's compiler without a word, and take ten times as long."""
    by_tracer = tracing._by_tracer

    def or_fail(*given):
        try:
            return by_tracer(*given)
        except Exception as error:
            pytest.fail(f"the tracer refused one of our networks: {error!r}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracing, "_by_tracer", or_fail)
        yield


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
