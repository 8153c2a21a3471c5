"""Measures possible causes of the gap to the paper's results for one antenna.

Every case has the same users, fading and noise, and is evaluated at the paper's false-alarm rate.
"""

import argparse

import numpy as np

import cfdetect

FALSE_ALARM = 0.04


def simulate_received_signal(slots, gain):
    """Returns `y` `[slot, ap, symbol, 1]` for the slots' active users with gains `gain`."""
    rng = np.random.default_rng(0)

    def draw_complex_normal(shape):
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)

    y = (np.sqrt(gain) * slots.active[:, None] * draw_complex_normal(gain.shape)) @ slots.pilots.T
    return (y + draw_complex_normal(y.shape))[..., None]


def print_detection(case, slots, gain, detectors, noise_power=1.0):
    y = simulate_received_signal(slots, gain)
    # Stating the true noise power marks an error in `noise_power` as deliberate.
    test_slots = cfdetect.Slots(
        y, slots.pilots, slots.active, noise_power=noise_power, true_noise_power=1.0
    )
    result = cfdetect.evaluate(test_slots, {name: name for name in detectors})
    for name in detectors:
        scores = result[name].scores
        miss, (low, high) = scores.miss_rate(FALSE_ALARM), scores.interval(FALSE_ALARM)
        print(f"{case:28}{name:22}{1 - miss:.3f} ({1 - high:.3f} to {1 - low:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=2000, help="test slots (default: 2000)")
    slot_count = parser.parse_args().slots
    slots = cfdetect.Simulator(cfdetect.Scenario.preset("paper"), stream="test").draw(slot_count)
    gain, detector_names = slots.gain, ["cnn", "covariance"]

    print(f"Detection (95% interval) at a false-alarm rate of {FALSE_ALARM}")
    print_detection(
        "as simulated", slots, gain, detector_names + [f"covariance,sweeps={n}" for n in (1, 2, 3)]
    )
    # [user, AP] read as [AP, user], in NumPy's order and in MATLAB's.
    for order, name in (("C", "rows"), ("F", "columns")):
        scrambled = gain.mT.reshape(gain.shape, order=order)
        print_detection(f"gains scrambled by {name}", slots, scrambled, detector_names)
    for error_db in (-40, 40):
        print_detection(
            f"assumed noise {error_db:+} dB", slots, gain, ["covariance"], 10 ** (error_db / 10)
        )
