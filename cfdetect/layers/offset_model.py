"""A scenario's layers for delay and frequency offset, combined."""

import numpy as np
import tensorflow as tf

from cfdetect.layers.base import build_optional_layer
from cfdetect.layers.delay import ApplyDelay, LinkDelay, UserDelay
from cfdetect.layers.pilots import FrequencyOffset, TimingOffset
from cfdetect.scenario import Scenario, delays


class OffsetModel:
    """Draws a scenario's offsets, and applies them to the pilots.

    The methods take the seed, any tensor `links` `[slot, ap, user]` for its shape, and the
    propagation delay with the same axes, or None. Equal arguments give equal offsets.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._window_length = scenario.window_length
        self._has_link_delays = delays.has_link_delays(scenario)
        self._path_delays = delays.compute_path_delays(scenario).astype(np.float32)
        self._frequency_offset = build_optional_layer(
            FrequencyOffset, scenario.frequency_offset_cycles, scenario.pilot_length
        )
        self._timing_offset = build_optional_layer(TimingOffset, scenario.timing_offset_cycles)
        self._user_delay = self._link_delay = self._apply_delay = None
        if delays.has_delays(scenario):
            self._user_delay = UserDelay(*scenario.delay_symbols, scenario.fractional_delays)
            self._apply_delay = ApplyDelay(scenario.pilot_domain, self._window_length)
        if scenario.num_paths == 1:
            self._link_delay = build_optional_layer(LinkDelay, scenario.delay_spread_symbols)

    def apply_offsets(
        self,
        seed: tf.Tensor,
        waveforms: tf.Tensor,
        links: tf.Tensor,
        propagation_delay: tf.Tensor | None,
    ) -> tf.Tensor:
        """Returns `waveforms` `[slot, user, symbol]` as received.

        The axes are `[slot, user, sample]`, or `[slot, ap, user, sample]` if delays differ between
        APs. With multipath, a path axis precedes them.
        """
        if self._apply_delay is None:
            if self._frequency_offset:
                waveforms = self._frequency_offset(seed, waveforms)
            return self._timing_offset(seed, waveforms, links) if self._timing_offset else waveforms
        path_delays = self._draw_first_path_delays(seed, links, propagation_delay)
        if len(self._path_delays) > 1:
            path_delays += self._path_delays[:, None, None, None]
        received = self._apply_delay(waveforms[:, None], path_delays)
        if self._frequency_offset:
            user_shape = tf.shape(waveforms)[:2]
            ramps = self._frequency_offset.draw_ramps(seed, user_shape, self._window_length)
            received *= ramps[:, None]
        return received if self._has_link_delays else tf.squeeze(received, -3)

    def draw_true_offsets(
        self, seed: tf.Tensor, links: tf.Tensor, propagation_delay: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        """Returns the offsets `[slot, user]` for `Slots`, in the domain of `offset_range`."""
        offsets = {}
        if self._user_delay or self._timing_offset:
            first_path_delays = self._draw_first_path_delays(seed, links, propagation_delay)
            offsets["delay_symbols"] = tf.reduce_min(first_path_delays, axis=1)
        if self._frequency_offset:
            cycles = self._frequency_offset.draw_cycles(seed, tf.shape(links)[::2])
            if self._timing_offset:
                offsets["delay_symbols"] -= cycles
            else:
                offsets["frequency_offset_cycles"] = cycles
        return offsets

    def _draw_first_path_delays(
        self, seed: tf.Tensor, links: tf.Tensor, propagation_delay: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns delays in symbols, `[slot, ap or 1, user]`."""
        terms = [] if propagation_delay is None else [propagation_delay]
        if self._user_delay:
            terms.append(self._user_delay(seed, links[:, 0])[:, None])
        if self._link_delay:
            terms.append(self._link_delay(seed, links))
        if self._timing_offset:
            terms.append(-self._timing_offset.draw_cycles(seed, tf.shape(links)))
        return sum(terms[1:], terms[0])
