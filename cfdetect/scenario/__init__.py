"""The description of a network: `Scenario`, its presets and its path-loss models."""

from cfdetect.scenario.path_loss import PATH_LOSS_MODELS
from cfdetect.scenario.presets import PRESETS, SYNCHRONOUS_PRESETS, TYPICAL_FAULTS
from cfdetect.scenario.scenario import Scenario

__all__ = ["PATH_LOSS_MODELS", "PRESETS", "SYNCHRONOUS_PRESETS", "TYPICAL_FAULTS", "Scenario"]
