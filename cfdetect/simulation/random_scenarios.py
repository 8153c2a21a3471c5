"""Random scenarios: the distribution that the `unfolded` weights were pretrained on."""

import math
from typing import Any

import numpy as np

from cfdetect.errors import InputError
from cfdetect.scenario import PATH_LOSS_MODELS, TYPICAL_FAULTS, Scenario

# Sizes are log-uniform in these ranges.
RANGES = {
    "num_aps": (4, 64),
    "num_antennas": (0.7, 8.5),
    "num_users": (50, 1000),
    "pilot_length": (12, 100),
    "activity_prob": (0.01, 0.2),
}
_PILOT_FAMILY_PROBABILITIES = {
    "gaussian": 0.44,
    "qpsk": 0.14,
    "random-phase": 0.14,
    "dft": 0.14,
    "zadoff-chu": 0.14,
}
_PRESET_PROBABILITIES = {"paper": 0.02, "short": 0.1, "crowded": 0.08, "urban": 0.8}
_KIND_PROBABILITIES = {
    "preset variation": 0.42,
    "general": 0.42,
    "large array": 0.08,
    "few APs": 0.05,
    "few users": 0.02,
    "no activity": 0.01,
}
# The default `max_power_mw`, rounded.
_TRANSMIT_POWER_DBM = 23
# √(ln 2/π): the median distance to the nearest point of a Poisson process of unit density.
_MEDIAN_NEAREST_DISTANCE = 0.47


def sample_scenario(rng: np.random.Generator, **sizes: float) -> Scenario:
    """Samples a scenario with random sizes, geometry, powers, pilots and impairments.

    Args:
        rng: The random generator.
        **sizes: Fixed values for any of the fields in `RANGES`.

    Returns:
        A scenario without delays or multipath.

    Raises:
        InputError: If `sizes` is invalid.
    """
    while True:
        fields: dict[str, Any] = {
            name: sample_log_uniform(rng, *limits) for name, limits in RANGES.items()
        }
        fields = {n: v if n == "activity_prob" else round(v) for n, v in fields.items()} | sizes
        fields |= _sample_geometry(rng, fields) | _sample_impairments(rng)
        fields["pilot_family"] = str(
            rng.choice(
                list(_PILOT_FAMILY_PROBABILITIES), p=list(_PILOT_FAMILY_PROBABILITIES.values())
            )
        )
        fields["activity"] = "fixed-count" if rng.random() < 0.1 else "bernoulli"
        try:
            return Scenario(pilot_seed=int(rng.integers(1, 2**32)), **fields)
        except InputError:
            if fields["pilot_family"] == "gaussian":  # The other families can be too small.
                raise


def sample_training_scenario(rng: np.random.Generator) -> Scenario:
    """Like `sample_scenario`, with rejection sampling for informative, inexpensive scenarios.

    It favours small networks whose load (active users per pilot symbol) is near the maximum that
    their antennas can resolve. `_KIND_PROBABILITIES` gives the probability of a variation of a
    preset and of each kind of size outside `RANGES`.
    """
    kind = str(rng.choice(list(_KIND_PROBABILITIES), p=list(_KIND_PROBABILITIES.values())))
    if kind == "preset variation":
        return _sample_preset_variation(rng)
    if kind == "no activity":
        return sample_scenario(rng).replace(activity_prob=0.0)
    while True:
        scenario = sample_scenario(rng, **_sample_sizes(rng, kind))
        load = scenario.num_users * np.mean(scenario.activity_prob) / scenario.pilot_length
        resolvable_load = (scenario.num_aps * scenario.num_antennas) ** 0.35 / 2.2
        acceptance_probability = 0.08 + math.exp(-(math.log(load / resolvable_load) ** 2) / 0.6)
        if rng.random() < acceptance_probability * min(
            1.0, (6 / estimate_slot_cost(scenario)) ** 0.7
        ):
            return scenario


def estimate_slot_cost(scenario: Scenario) -> float:
    """Returns the approximate cost of `unfolded` per slot, in thousands of links."""
    length = scenario.pilot_length
    per_ap = scenario.num_users * (1 + length**2 / 3000) + length**3 / 200 + 20
    return (scenario.num_aps + 3) * per_ap * max(scenario.num_antennas / 24, 1) / 1000


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Samples a number between `low` and `high` whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _sample_sizes(rng: np.random.Generator, kind: str) -> dict[str, Any]:
    """Returns the sizes that a `kind` of scenario takes from outside `RANGES`."""
    if kind == "large array":
        antennas = round(sample_log_uniform(rng, 6, 64))
        return {"num_aps": int(rng.choice([1, 1, 1, 1, 2, 3, 4])), "num_antennas": antennas}
    if kind == "few APs":
        return {"num_aps": int(rng.integers(1, 4))}
    if kind == "few users":
        users = round(sample_log_uniform(rng, 4, 50))
        return {"num_users": users, "activity_prob": sample_log_uniform(rng, 0.05, 0.7)}
    return {}


def _sample_preset_variation(rng: np.random.Generator) -> Scenario:
    base = Scenario.preset(
        str(rng.choice(list(_PRESET_PROBABILITIES), p=list(_PRESET_PROBABILITIES.values())))
    )
    fields: dict[str, Any] = {
        name: round(getattr(base, name) * sample_log_uniform(rng, 0.75, 1.15))
        for name in ("num_aps", "num_users", "pilot_length")
    }
    if base.target_snr_db is not None:
        # Mostly lower, which gives more users near the decision threshold.
        fields["target_snr_db"] = base.target_snr_db + rng.uniform(-3, 1)
    return base.replace(pilot_seed=int(rng.integers(1, 2**32)), **fields)


def _sample_geometry(rng: np.random.Generator, sizes: dict[str, Any]) -> dict[str, Any]:
    """The noise level follows from a random SNR at the median distance to the nearest AP."""
    model_name = str(rng.choice(list(PATH_LOSS_MODELS)))
    (intercept, slope), *lower_bounds = Scenario(
        path_loss=model_name
    ).compute_path_loss_coefficients()
    side_m = sample_log_uniform(rng, 100, 3000)
    fields: dict[str, Any] = {
        # The pretrained weights, and checkpoints of pretraining, come from single-slope models.
        "path_loss": (intercept, slope) if lower_bounds else model_name,
        "area_side_m": side_m,
        "shadowing_db": rng.uniform(0, 10),
        "wrap_around": rng.random() < 0.4,
        "ap_layout": "grid" if rng.random() < 0.25 else "uniform",
        "ap_height_m": rng.uniform(0, 25) if rng.random() < 0.5 else 0.0,
    }
    # Approximately the minimum SNR at which one AP detects a single user.
    min_snr_db = 10 * math.log10(25 / (sizes["pilot_length"] * sizes["num_antennas"] ** 0.8))
    if rng.random() < 0.12:
        return {"measured_snr_db": min_snr_db + _sample_synthetic_snr_table(rng, sizes["num_aps"])}
    if rng.random() < 0.4:
        target_db = min_snr_db + rng.triangular(-3, 6, 25)
        snr_db = target_db + rng.uniform(0, 25)
        fields |= {"target_snr_db": target_db, "outage": str(rng.choice(["silent", "full-power"]))}
    else:
        snr_db = min_snr_db + rng.triangular(0, 15, 65)
    nearest_m = math.hypot(
        _MEDIAN_NEAREST_DISTANCE * side_m / math.sqrt(sizes["num_aps"]), fields["ap_height_m"]
    )
    received_dbm = _TRANSMIT_POWER_DBM - intercept - slope * math.log10(nearest_m)
    return fields | {"noise_dbm": min(max(received_dbm - snr_db, -200), 0)}


def _sample_synthetic_snr_table(rng: np.random.Generator, num_aps: int) -> np.ndarray:
    """Returns SNRs in dB `[position, ap]`: sums of normal per-user, per-AP and per-link terms."""
    user, ap, link = (
        rng.normal(0, rng.uniform(*std_range_db), shape)
        for std_range_db, shape in (
            ((0, 8), (300, 1)),
            ((0, 8), num_aps),
            ((2, 14), (300, num_aps)),
        )
    )
    table = user + ap + link
    return table - np.median(table.max(axis=1)) + rng.triangular(2, 15, 50)


def _sample_impairments(rng: np.random.Generator) -> dict[str, Any]:
    """Returns none, a few or nearly all of the impairments that affect blind detectors."""
    probability = rng.choice([0.0, 0.25, 0.9], p=[0.5, 0.35, 0.15])
    excluded_impairments = ("receiver_gain_db", "gain_error_db", "noise_error_db")
    impairments = {
        name: typical * rng.uniform(0.5, 1.4)
        for name, typical in TYPICAL_FAULTS.items()
        if rng.random() < probability and name not in excluded_impairments
    }
    if "fronthaul_bits" in impairments:
        impairments["fronthaul_bits"] = round(impairments["fronthaul_bits"])
    if rng.random() < 0.15:
        impairments["noise_figure_db"] = rng.uniform(5, 20)
    return impairments
