"""A scenario's layers chained into one."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from cfdetect.layers import delay, fading, path_loss, pilots, placement, receiver
from cfdetect.layers.activity import Activity
from cfdetect.layers.base import SignalLayer, build_optional_layer, register, split_seed
from cfdetect.layers.offset_model import OffsetModel
from cfdetect.scenario import Scenario
from cfdetect.scenario.delays import compute_path_delays, compute_path_powers


class _Links(NamedTuple):
    """What a fixed site keeps. `can_transmit` is `[slot, user]`, the others `[slot, ap, user]`."""

    gain: tf.Tensor
    can_transmit: tf.Tensor
    angle: tf.Tensor
    propagation_delay: tf.Tensor | None

    def gather_users(self, users: tf.Tensor) -> _Links:
        """Returns the links of `users` `[slot, user]`, from the single slot of a fixed site."""
        return _Links(
            *(None if array is None else _gather_users(array[0], users) for array in self)
        )


@register
class Network(SignalLayer):
    """Draws `num_slots` slots of a scenario.

    Only active users contribute to the signal, so each slot's users are sorted with those first,
    and fading is drawn for the maximum active count of the slots. The other users' gains have a
    separate seed, and a graph that does not use `gain` never computes them.

    Input: the seed. Outputs: a dict of `symbols` `[slot, ap, symbol, antenna, 2]`, `active`, `gain`
    and `noise_power`, with `true_gain` and `true_noise_power` where those have errors.
    `with_offsets` adds `delay_symbols` and `frequency_offset_cycles` where the scenario draws them.
    A saved model refers to the outputs by position, so new ones must be optional.
    """

    def __init__(
        self, scenario: Scenario, num_slots: int, with_offsets: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(num_slots=num_slots, with_offsets=with_offsets, **kwargs)
        self.scenario = s = scenario
        fixed_count = s.activity == "fixed-count"
        self.activity = Activity(num_slots, s.num_users, s.activity_prob, fixed_count)

        grid = placement.compute_grid_positions(s.num_aps, s.area_side_m)
        self.ap_placement = placement.Placement(
            s.area_side_m, grid if s.ap_layout == "grid" else s.ap_positions_m
        )
        self.user_placement = placement.Placement(s.area_side_m, s.user_positions_m)
        wrap_side_m = s.area_side_m if s.wrap_around else None
        coefficients_db, *lower_bounds_db = s.compute_path_loss_coefficients()
        self.path_loss = path_loss.PathLoss(
            *coefficients_db, s.ap_height_m, s.min_distance_m, wrap_side_m, lower_bounds_db
        )
        self.shadowing = path_loss.Shadowing(s.shadowing_db)
        self.measured = path_loss.MeasuredGain(s.measured_snr_db) if s.measured_snr_db else None
        self.power_control = path_loss.PowerControl(s.target_snr_db, s.outage)

        self.rayleigh = fading.RayleighFading(s.num_antennas)
        self.link_angle = fading.LinkAngle()
        self.pilots = pilots.Pilots(s.build_pilot_matrix())
        self.channel = pilots.ApplyChannel()
        self.noise = receiver.Noise()

        # A disabled impairment has no layer.
        self.rician = None if s.rician_k_db is None else fading.RicianFading(s.rician_k_db)
        self.correlation = build_optional_layer(fading.AntennaCorrelation, s.antenna_correlation)
        self.propagation_delay = build_optional_layer(
            delay.PropagationDelay, s.bandwidth_mhz, s.ap_height_m, wrap_side_m
        )
        has_multipath = len(compute_path_delays(s)) > 1
        self.multipath = fading.Multipath(compute_path_powers(s)) if has_multipath else None
        self.offset_model = OffsetModel(s) if s.offset_range else None
        self.noise_figure = build_optional_layer(receiver.NoiseFigure, s.noise_figure_db)
        self.impulses = build_optional_layer(receiver.ImpulsiveNoise, s.impulse_prob, s.impulse_db)
        self.receiver_gain = build_optional_layer(
            receiver.ReceiverGain, s.receiver_gain_db, s.fixed_site
        )
        self.quantiser = build_optional_layer(receiver.Quantiser, s.fronthaul_bits)
        self.dead_aps = build_optional_layer(receiver.DeadAps, s.dead_ap_prob)
        self.gain_error = build_optional_layer(receiver.KnowledgeError, s.gain_error_db)
        self.noise_error = build_optional_layer(receiver.KnowledgeError, s.noise_error_db)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scenario": self.scenario.to_dict()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Network:
        return cls(**{**config, "scenario": Scenario.from_dict(config["scenario"])})

    def call(self, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        s = self.scenario
        site_seed = tf.constant([s.site_seed, -1], tf.int64) if s.fixed_site else seed
        aps = _build_index_grid(1 if s.fixed_site else self.num_slots, s.num_aps)
        ap_positions = self.ap_placement(split_seed(site_seed, "aps"), aps)

        has_traffic = self.activity(seed)
        max_active_count = tf.maximum(
            tf.reduce_max(tf.reduce_sum(tf.cast(has_traffic, tf.int32), axis=1)), 1
        )
        order, rank = _sort_active_first(has_traffic)
        transmitter_indices = order[:, :max_active_count]
        other_indices, other_seed = order[:, max_active_count:], split_seed(seed, "others")
        if s.fixed_site:
            site = self._draw_links(site_seed, ap_positions, _build_index_grid(1, s.num_users))
            links = site.gather_users(transmitter_indices)
            other_links = site.gather_users(other_indices) if self.offset_model else None
            gain = tf.tile(site.gain, (self.num_slots, 1, 1))
        else:
            links = self._draw_links(seed, ap_positions, transmitter_indices)
            other_links = self._draw_links(other_seed, ap_positions, other_indices)
            sorted_gain = tf.linalg.matrix_transpose(tf.concat([links.gain, other_links.gain], 2))
            gain = tf.linalg.matrix_transpose(tf.gather(sorted_gain, rank, batch_dims=1))
        is_transmitting = links.can_transmit & tf.gather(
            has_traffic, transmitter_indices, batch_dims=1
        )
        transmitter_rank = tf.minimum(rank, max_active_count - 1)
        active = tf.gather(is_transmitting, transmitter_rank, batch_dims=1) & has_traffic

        y = self._transmit_pilots(seed, transmitter_indices, is_transmitting, links)
        y, noise_power, amplification = self._apply_receiver(seed, site_seed, aps, y)
        slots = {
            "symbols": tf.bitcast(y, tf.float32),
            "active": active,
            "gain": gain * amplification[:, :, None],
            "noise_power": tf.broadcast_to(noise_power, (self.num_slots, s.num_aps)),
        }
        for name, error in (("gain", self.gain_error), ("noise_power", self.noise_error)):
            if error:
                slots[f"true_{name}"] = slots[name]
                slots[name] = error(split_seed(seed, name), slots[name])
        if self.with_offsets and self.offset_model and other_links:
            offsets, other_offsets = (
                self.offset_model.draw_true_offsets(group_seed, group.gain, group.propagation_delay)
                for group_seed, group in ((seed, links), (other_seed, other_links))
            )
            for name in offsets:
                sorted_offsets = tf.concat([offsets[name], other_offsets[name]], axis=1)
                slots[name] = tf.gather(sorted_offsets, rank, batch_dims=1)
        sizes = (self.num_slots, s.num_aps, s.window_length, s.num_antennas, 2)
        return slots | {"symbols": tf.reshape(slots["symbols"], sizes)}

    def _draw_links(self, seed: tf.Tensor, ap_positions: tf.Tensor, users: tf.Tensor) -> _Links:
        propagation_delay = None
        if self.measured:
            snr_db = self.measured(seed, users)
        else:
            user_positions = self.user_placement(seed, users)
            loss_db = self.path_loss(ap_positions, user_positions)
            budget_db = 10 * math.log10(self.scenario.max_power_mw) - self.scenario.noise_dbm
            snr_db = budget_db - self.shadowing(seed, loss_db)
            if self.propagation_delay:
                propagation_delay = self.propagation_delay(ap_positions, user_positions)
        gain, can_transmit = self.power_control(snr_db)
        return _Links(gain, can_transmit, self.link_angle(seed, snr_db), propagation_delay)

    def _transmit_pilots(
        self, seed: tf.Tensor, users: tf.Tensor, active: tf.Tensor, links: _Links
    ) -> tf.Tensor:
        h = self.rayleigh(seed, links.gain)
        if self.multipath:
            h = self.multipath(seed, h)
        if self.correlation:
            h = self.correlation(h, links.angle)
        if self.rician:
            h = self.rician(seed, h, links.angle if self.scenario.fixed_site else None)
        waveforms = self.pilots(users)
        if self.offset_model:
            waveforms = self.offset_model.apply_offsets(
                seed, waveforms, links.gain, links.propagation_delay
            )
        return self.channel(waveforms, active, links.gain, h)

    def _apply_receiver(
        self, seed: tf.Tensor, site_seed: tf.Tensor, aps: tf.Tensor, y: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the APs' output, with their noise power and power gain `[slot or 1, ap]`."""
        amplification = tf.ones_like(aps, tf.float32)
        power = self.noise_figure(site_seed, aps) if self.noise_figure else None
        y = self.noise(seed, y, power)
        if self.impulses:
            y = self.impulses(seed, y, power)
        if self.receiver_gain:
            y, amplification = self.receiver_gain(site_seed, y)
        if self.quantiser:
            y = self.quantiser(y)
        if self.dead_aps:
            y = self.dead_aps(seed, y)
        return y, amplification if power is None else power * amplification, amplification


def _build_index_grid(num_slots: int, count: int) -> tf.Tensor:
    return tf.tile(tf.range(count)[None], (num_slots, 1))


def _sort_active_first(active: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each slot's user indices with the active ones first, and the inverse permutation."""
    num_slots, num_users = active.shape
    cumulative_count = tf.cumsum(tf.cast(active, tf.int32), axis=1)
    rank = tf.where(
        active,
        cumulative_count - 1,
        cumulative_count[:, -1:] + tf.range(num_users) - cumulative_count,
    )
    starts = num_users * tf.range(num_slots)[:, None]
    order = tf.math.invert_permutation(tf.reshape(rank + starts, [-1]))
    return tf.reshape(order, active.shape) - starts, rank


def _gather_users(site: tf.Tensor, users: tf.Tensor) -> tf.Tensor:
    """Gathers `users` `[slot, user]` from the last axis of a site's array, with slots first."""
    gathered = tf.gather(site, users, axis=-1)
    return gathered if len(site.shape) == 1 else tf.transpose(gathered, (1, 0, 2))
