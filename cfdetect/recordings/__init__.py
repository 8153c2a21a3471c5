"""Continuous recordings of software-defined radios: reading, synchronization and simulation."""

from cfdetect.recordings.radio import Radio
from cfdetect.recordings.recording import Recording
from cfdetect.recordings.source import RecordedSlots, open_recordings
from cfdetect.recordings.waveforms import Ofdm, SingleCarrier

__all__ = ["Ofdm", "Radio", "RecordedSlots", "Recording", "SingleCarrier", "open_recordings"]
