"""Every setting of a run. Defaults here are the `fast` preset's; presets/ holds the exceptions."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from believer.spec import NO_BOUND, WITH_TUPLES
from believer.train.methods import METHODS, MethodName, ObjectiveName

Size = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Layers = Annotated[tuple[Size, ...], Field(max_length=16)]
Convolution = tuple[Size, Size, Size]  # channels, kernel, stride


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class InputConfig(Section):
    """How observations, states and actions become numbers for a network."""

    standardise: bool = True  # One-hot categories and centre the rest; else only scale.
    adaptation: Share = 0.05  # How far the standard units move towards an early rollout's.
    one_hot_actions: bool = True  # How networks read a past discrete action; else by its number.
    many_choices: Count = 32  # A past choice among more is turned up. With 0, none is.
    no_bound: Positive = NO_BOUND  # An action's bound this large stands for none.
    quieten_noise: bool = True  # Turn down inputs that flicker at random.
    convolutions: tuple[Convolution, ...] = ((64, 8, 4), (32, 1, 1))
    image_side: Annotated[int, Field(ge=24)] = 72  # An image is halved until it is no larger.
    pool: bool = True  # Also give each channel's maximum, which does not depend on position.


class CollectConfig(Section):
    """The random play that pretraining learns from. It ends at the first limit reached."""

    frames: Annotated[int, Field(ge=1)] = 40_000
    episodes: Annotated[int, Field(ge=1)] | None = None
    full_budget: Positive = 400_000  # A frame budget below this shortens pretraining in step.


class RepresentationConfig(Section):
    learn: bool = True  # Otherwise the code is the state's own features.
    sees_observation: bool = True  # Otherwise the code must hold what is observed too.
    code_size: Size = 8  # The part of the code that predicts rewards and its own future.
    detail_size: Annotated[int, Field(ge=0, le=4096)] = 16  # The part that rebuilds the state.
    layers: Layers = (128, 128)
    image_size: Size = 64
    updates: Count = 400
    extra_updates: Count = 0  # At most this many more, while they improve it on held-out play.
    epochs: Count | None = None  # Passes over the random play, in place of `updates`.
    batch: Size = 256
    rate: Positive = 1e-2
    kl: Weight = 0.1
    reward: Weight = 3.0
    next_state: Weight = 0.3
    next_observation: Weight = 0.03
    reconstruction: Weight = 1.0
    standardise_rewards: bool = True  # Those that the code learns to predict.
    hide_observed: bool = True  # Keep from the code whatever the observation shows exactly.
    refit: Weight = 0.06  # Transitions trained on for each on-policy frame.
    refit_rate: Positive = 1e-3


class BeliefConfig(Section):
    latent: Literal["categorical", "gaussian"] = "categorical"
    samples: Size = 8  # The categorical latent's values, or draws of the Gaussian one.
    latent_size: Size = 32  # Of the Gaussian latent, and of the sequential VAE's.
    vae_layers: Layers = ()
    image_size: Size = 128
    embedding: Size = 64
    memory: Size = 128
    memory_layers: Annotated[int, Field(ge=1, le=4)] = 1
    stack: Annotated[int, Field(ge=2, le=256)] = 4  # The frames that `frame-stack` sees.
    context: Layers = (128,)
    std_floor: Positive = 0.3
    mean: Weight = 2.0  # Of the squared error of the belief's mean.
    state: Weight = 1.0  # Of the estimate of the state itself. With 0 there is none.
    foresight: Weight = 1.0  # Of the expected reward of each discrete action. Likewise.
    surprise: bool = True  # Fit one as the run ends, and scale the estimate's spreads.
    attention: Annotated[int, Field(ge=0, le=1024)] = 0  # How far back it reads by position.
    updates: Count = 200
    extra_updates: Count = 0
    sequences: Size = 64
    window: Size = 16
    rate: Positive = 1.5e-2
    refit: Weight = 0.75  # Frames trained on for each on-policy frame.
    refit_rate: Positive = 6e-3
    replay: Annotated[int, Field(ge=1)] = 260_000  # Frames kept to refit from.
    rehearsal: Share = 0.1  # Of refits, on random play, whose evidence the policy may not gather.


class PolicyConfig(Section):
    set_layers: Layers = ()  # W_enc and W_agg. With none, the set's mean and spread are used.
    observation_layers: Layers = ()
    image_size: Size = 64
    layers: Layers = (128, 128)
    joint_actions: Count = 256  # An action of at most this many combinations is chosen as one.
    own_memory: bool = False  # A second memory, which returns train, for an incomplete state.
    first_limit: Count = 0  # Episodes are cut at this length at first, and later at random.
    critic_sees_code: bool = True
    oracle: Share = 0.5  # The share of lanes that start with an oracle belief.
    information: Weight = 3.0  # The bonus for resolving all uncertainty, in spreads of the return.
    guide_until: Annotated[float, Field(gt=0, le=1)] = 0.3  # When both of those have faded.
    horizon: Size = 32
    recurrence: Size = 32  # Steps that gradients go back, for a memory trained by returns.
    epochs: Size = 2
    encoder_epochs: Weight = 0.5  # How many of the epochs also train an image or user's encoder.
    minibatch: Annotated[int, Field(ge=2)] = 1024
    rate: Positive = 5e-3
    entropy: Weight = 0.05
    exploration: Weight = 0.25  # The most that is added to that, to keep early play varied.
    saturation: Weight = 0.01  # Of the penalty on logits and means that have run off.
    clip: Positive = 0.2
    gae_lambda: Share = 0.85
    value: Weight = 0.5


class ReplayConfig(Section):
    """For `algorithm = "replay"`. It keeps `belief.replay` frames."""

    reuse: Positive = 64  # Frames trained on for each frame played.
    window: Size = 16  # Steps of a sequence, and of the burn-in before it.
    batch: Annotated[int, Field(ge=2)] = 256
    rate: Positive = 1e-3
    trace: Share = 0.8  # How far a target follows what was played, for each step.
    follow: Share = 0.02  # How far the target network moves towards the critic in an update.
    noise: Positive = 0.3  # Of continuous actions, in a box from -1 to 1.
    variety: Share = 0.6  # Of discrete actions at first, as a share of random play's entropy.


class Config(Section):
    task: str
    env_args: Annotated[dict[str, JsonValue], *WITH_TUPLES] = {}
    state: str | None = None
    read: dict[str, Literal["numbers", "categories", "image"]] = {}  # By a field's name.
    method: MethodName = "believer"
    algorithm: Literal["ppo", "replay"] = "ppo"
    preset: Literal["fast", "paper"] = "fast"
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    frames: Annotated[int, Field(ge=1)] | None = None
    minutes: Positive | None = None
    target: float | None = None  # The run ends once fresh episodes confirm this return.
    finish_early: bool = False  # Wind down once play reaches the task's own goal.
    discount: Share = 0.99
    clock: bool = False  # The time limit is part of the task, and the agent counts its steps.
    lanes: Annotated[int, Field(ge=1, le=65_536)] = 128
    data: str | None = None
    init: str | None = None
    encoder: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Annotated[int, Field(ge=1, le=256)] | None = None
    workers: Annotated[int, Field(ge=0, le=256)] | None = None
    ray: str | None = None  # The address of a cluster to play on.
    collectors: Annotated[int, Field(ge=1, le=1024)] | None = None  # On it; else one for each CPU.
    overlap: bool | None = None  # Play the next rollout in another process during each update.
    optimiser: Literal["adam", "muon"] = "muon"
    leak: Share = 0.1  # The slope of a ReLU below zero, so that a unit cannot die.
    bfloat16: bool = True  # For matrix products in updates, on processors that have it.
    anneal: bool = True  # Learning rates and the entropy bonus fall to zero over the budget.
    repair: bool = True  # Retrain a collapsed code, or a belief that ignores history.
    inputs: InputConfig = InputConfig()
    collect: CollectConfig = CollectConfig()
    representation: RepresentationConfig = RepresentationConfig()
    belief: BeliefConfig = BeliefConfig()
    policy: PolicyConfig = PolicyConfig()
    replay: ReplayConfig = ReplayConfig()

    @property
    def objectives(self) -> tuple[ObjectiveName, ...]:
        return METHODS[self.method].objectives_under(self.algorithm)

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.frames is None and self.minutes is None:
            raise ValueError("a run needs a budget in frames or minutes")
        if self.algorithm == "replay" and not self.inputs.one_hot_actions:
            raise ValueError("the replay algorithm needs inputs.one_hot_actions = true")
        return self


class Choice(NamedTuple):
    """Settings that suit what a run has found out about its task."""

    reason: str
    settings: dict[str, Any]
