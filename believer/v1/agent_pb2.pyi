from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Tensor(_message.Message):
    __slots__ = ("data", "values")
    DATA_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, data: _Optional[bytes] = ..., values: _Optional[_Iterable[float]] = ...) -> None: ...

class Field(_message.Message):
    __slots__ = ("name", "kind", "dtype", "shape", "low", "high")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    low: _containers.RepeatedScalarFieldContainer[float]
    high: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., low: _Optional[_Iterable[float]] = ..., high: _Optional[_Iterable[float]] = ...) -> None: ...

class StateOutput(_message.Message):
    __slots__ = ("name", "shape", "values", "dtype")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    dtype: str
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Iterable[float]] = ..., dtype: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "sha256", "observation", "action", "mask_size", "belief_size", "spec_json", "state", "has_surprise")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    MASK_SIZE_FIELD_NUMBER: _ClassVar[int]
    BELIEF_SIZE_FIELD_NUMBER: _ClassVar[int]
    SPEC_JSON_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    HAS_SURPRISE_FIELD_NUMBER: _ClassVar[int]
    name: str
    sha256: str
    observation: _containers.RepeatedCompositeFieldContainer[Field]
    action: Field
    mask_size: int
    belief_size: int
    spec_json: str
    state: _containers.RepeatedCompositeFieldContainer[StateOutput]
    has_surprise: bool
    def __init__(self, name: _Optional[str] = ..., sha256: _Optional[str] = ..., observation: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., action: _Optional[_Union[Field, _Mapping]] = ..., mask_size: _Optional[int] = ..., belief_size: _Optional[int] = ..., spec_json: _Optional[str] = ..., state: _Optional[_Iterable[_Union[StateOutput, _Mapping]]] = ..., has_surprise: bool = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeReply(_message.Message):
    __slots__ = ("models",)
    MODELS_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[Model]
    def __init__(self, models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("model", "lanes", "seed", "most_likely")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MOST_LIKELY_FIELD_NUMBER: _ClassVar[int]
    model: str
    lanes: int
    seed: int
    most_likely: bool
    def __init__(self, model: _Optional[str] = ..., lanes: _Optional[int] = ..., seed: _Optional[int] = ..., most_likely: bool = ...) -> None: ...

class OpenReply(_message.Message):
    __slots__ = ("session_id", "model", "lanes", "idle_seconds", "max_message_bytes", "restarts", "takes_bundles")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MAX_MESSAGE_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    TAKES_BUNDLES_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    model: Model
    lanes: int
    idle_seconds: float
    max_message_bytes: int
    restarts: _containers.RepeatedScalarFieldContainer[int]
    takes_bundles: bool
    def __init__(self, session_id: _Optional[str] = ..., model: _Optional[_Union[Model, _Mapping]] = ..., lanes: _Optional[int] = ..., idle_seconds: _Optional[float] = ..., max_message_bytes: _Optional[int] = ..., restarts: _Optional[_Iterable[int]] = ..., takes_bundles: bool = ...) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("session_id", "step", "observation", "lanes", "first", "executed", "mask", "with_belief")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    LANES_FIELD_NUMBER: _ClassVar[int]
    FIRST_FIELD_NUMBER: _ClassVar[int]
    EXECUTED_FIELD_NUMBER: _ClassVar[int]
    MASK_FIELD_NUMBER: _ClassVar[int]
    WITH_BELIEF_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    step: int
    observation: _containers.RepeatedCompositeFieldContainer[Tensor]
    lanes: _containers.RepeatedScalarFieldContainer[int]
    first: _containers.RepeatedScalarFieldContainer[bool]
    executed: Tensor
    mask: Tensor
    with_belief: bool
    def __init__(self, session_id: _Optional[str] = ..., step: _Optional[int] = ..., observation: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., lanes: _Optional[_Iterable[int]] = ..., first: _Optional[_Iterable[bool]] = ..., executed: _Optional[_Union[Tensor, _Mapping]] = ..., mask: _Optional[_Union[Tensor, _Mapping]] = ..., with_belief: bool = ...) -> None: ...

class StepReply(_message.Message):
    __slots__ = ("step", "action", "belief_mean", "belief_spread", "error", "state", "surprise")
    STEP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    BELIEF_MEAN_FIELD_NUMBER: _ClassVar[int]
    BELIEF_SPREAD_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SURPRISE_FIELD_NUMBER: _ClassVar[int]
    step: int
    action: Tensor
    belief_mean: Tensor
    belief_spread: Tensor
    error: Error
    state: _containers.RepeatedCompositeFieldContainer[Tensor]
    surprise: Tensor
    def __init__(self, step: _Optional[int] = ..., action: _Optional[_Union[Tensor, _Mapping]] = ..., belief_mean: _Optional[_Union[Tensor, _Mapping]] = ..., belief_spread: _Optional[_Union[Tensor, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., state: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., surprise: _Optional[_Union[Tensor, _Mapping]] = ...) -> None: ...

class Bundle(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, messages: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class SaveRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class SnapshotPart(_message.Message):
    __slots__ = ("data", "model")
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    model: str
    def __init__(self, data: _Optional[bytes] = ..., model: _Optional[str] = ...) -> None: ...

class CloseRequest(_message.Message):
    __slots__ = ("session_id",)
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    def __init__(self, session_id: _Optional[str] = ...) -> None: ...

class CloseReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
