"""Records of tensors, and their names in a file or a pipe."""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

import numpy as np
import optree
import safetensors.numpy
import torch
from torch import Tensor

_TREES = "believer"


def to_tensor(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """torch can do little with unsigned integers wider than a byte, so those become int64."""
    if isinstance(array, Tensor):
        return array.to(device)
    wide_unsigned = array.dtype.kind == "u" and array.itemsize > 1
    return torch.from_numpy(array.astype(np.int64) if wide_unsigned else array).to(device)


def to_bytes(named: Mapping[str, Tensor]) -> bytes:
    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in named.items()}
    return safetensors.numpy.save(arrays)


def from_bytes(content: bytes) -> dict[str, Tensor]:
    return {name: torch.from_numpy(a) for name, a in safetensors.numpy.load(content).items()}


def with_prefix(prefix: str, named: Mapping[Any, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in named.items()}


def under_prefix(prefix: str, named: Mapping[str, Tensor]) -> dict[str, Tensor]:
    prefix += "."
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


@dataclass_transform()
class Record:
    """A dataclass whose fields are tensors, lists of tensors, other records or None."""

    def __init_subclass__(cls) -> None:
        optree.dataclasses.register_node(dataclass(cls), namespace=_TREES)

    def map(self, function: Callable[..., Any], *others: Self) -> Self:
        return optree.tree_map(function, self, *others, namespace=_TREES)  # type: ignore[arg-type,return-value]

    @classmethod
    def stack(cls, records: Sequence[Self]) -> Self:
        return records[0].map(lambda *tensors: torch.stack(tensors), *records[1:])

    @classmethod
    def concatenate(cls, records: Sequence[Self], dim: int = 0) -> Self:
        return records[0].map(lambda *tensors: torch.cat(tensors, dim), *records[1:])

    def flatten(self) -> Self:
        return self.map(lambda tensor: tensor.flatten(0, 1))

    def select(self, rows: Tensor) -> Self:
        return self.map(lambda tensor: tensor.index_select(0, rows))

    def named(self) -> dict[str, Tensor]:
        tree: Any = self
        paths, tensors, _ = optree.tree_flatten_with_path(tree, namespace=_TREES)
        return dict(zip((".".join(map(str, path)) for path in paths), tensors, strict=True))

    @classmethod
    def from_named(cls, named: Mapping[str, Tensor]) -> Self:
        values: dict[str, Any] = {}
        for name, kind in typing.get_type_hints(cls).items():
            parts = under_prefix(name, named)
            if kind == list[Tensor]:
                values[name] = [parts[str(at)] for at in range(len(parts))]
            elif parts:
                values[name] = (typing.get_args(kind) or [kind])[0].from_named(parts)
            else:
                values[name] = named.get(name)
        return cls(**values)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.named().values())
