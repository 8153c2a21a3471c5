"""Keras layers, one for each physical effect. `Network` chains them for a scenario."""

from cfdetect.layers.activity import Activity
from cfdetect.layers.base import split_seed
from cfdetect.layers.delay import ApplyDelay, LinkDelay, PropagationDelay, UserDelay
from cfdetect.layers.fading import (
    AntennaCorrelation,
    LinkAngle,
    Multipath,
    RayleighFading,
    RicianFading,
)
from cfdetect.layers.network import Network
from cfdetect.layers.path_loss import MeasuredGain, PathLoss, PowerControl, Shadowing
from cfdetect.layers.pilots import ApplyChannel, FrequencyOffset, Pilots, TimingOffset
from cfdetect.layers.placement import Placement
from cfdetect.layers.projection import PilotProjection
from cfdetect.layers.receiver import (
    DeadAps,
    ImpulsiveNoise,
    KnowledgeError,
    Noise,
    NoiseFigure,
    Quantiser,
    ReceiverGain,
)

__all__ = [
    "Activity",
    "AntennaCorrelation",
    "ApplyChannel",
    "ApplyDelay",
    "DeadAps",
    "FrequencyOffset",
    "ImpulsiveNoise",
    "KnowledgeError",
    "LinkAngle",
    "LinkDelay",
    "MeasuredGain",
    "Multipath",
    "Network",
    "Noise",
    "NoiseFigure",
    "PathLoss",
    "PilotProjection",
    "Pilots",
    "Placement",
    "PowerControl",
    "PropagationDelay",
    "Quantiser",
    "RayleighFading",
    "ReceiverGain",
    "RicianFading",
    "Shadowing",
    "TimingOffset",
    "UserDelay",
    "split_seed",
]
