"""A model file as a pure function, and the noise that it is fed."""

from believer.deploy.model.runtime import Model

__all__ = ["Model"]
