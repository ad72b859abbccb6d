"""Finding a model file from a path or a short name, and reading its metadata."""

import json
from pathlib import Path

from believer.deploy.errors import ModelError
from believer.spec import FORMAT_VERSION, ModelSpec

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel has the models inside the package, and a checkout has them beside it.
_SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_SHIPPED.glob("*.onnx"))}


def find_model(model: str | Path) -> Path:
    """The file that `model` names. An existing file wins over a shipped model."""
    path = Path(model)
    if path.is_file():
        return path
    shipped = shipped_models()
    if str(model) in shipped:
        return shipped[str(model)]
    if path.is_dir():
        raise ModelError(f"{model} is a folder: `believer export` makes a model file from a run")
    choices = f", or one of {', '.join(shipped)}" if shipped else ""
    raise ModelError(f"no model {str(model)!r}: give the path of an .onnx file{choices}")


def read_spec(text: str | None) -> ModelSpec:
    if text is None:
        raise ModelError("an ONNX file, but not one written by `believer export`")
    try:
        version = json.loads(text)["format_version"]
        if version > FORMAT_VERSION:
            raise ModelError(
                f"the model has format version {version}, and this believer reads up to "
                f"{FORMAT_VERSION}: upgrade believer"
            )
        spec = ModelSpec.model_validate_json(text)
    except ValueError, KeyError, TypeError:
        raise ModelError("the model's metadata are damaged: export it again") from None
    if not spec.observation or any(field.size < 1 for field in (*spec.observation, spec.action)):
        raise ModelError("the model has an observation or an action with no elements")
    return spec
