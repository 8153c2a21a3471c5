import numpy as np
import pytest

from cfdetect import Scenario
from cfdetect.scenario.pilots import PILOT_FAMILIES


@pytest.mark.parametrize("family", PILOT_FAMILIES)
def test_pilots_are_distinct_with_unit_power(family):
    scenario = Scenario(pilot_family=family, num_users=100, pilot_length=16)
    pilots = np.hstack([scenario.build_pilot_matrix(), scenario.unassigned_pilots(20)])
    assert pilots.shape == (16, 120)
    assert np.mean(np.abs(pilots) ** 2) == pytest.approx(
        1, abs=0.07 if family == "gaussian" else 1e-6
    )
    normalized = pilots / np.linalg.norm(pilots, axis=0)
    assert np.abs(normalized.conj().T @ normalized - np.eye(120)).max() < 0.95


def test_zadoff_chu_cross_correlation():
    pilots = Scenario(
        pilot_family="zadoff-chu", num_users=156, pilot_length=13
    ).build_pilot_matrix()
    squared_correlations = np.abs(pilots.conj().T @ pilots) ** 2
    assert set(squared_correlations.round().astype(int).flat) == {0, 13, 169}


def test_full_dft_matrix_is_tight_frame():
    pilots = Scenario(
        pilot_family="dft", dft_size=64, num_users=64, pilot_length=10
    ).build_pilot_matrix()
    np.testing.assert_allclose(pilots @ pilots.conj().T, 64 * np.eye(10), atol=1e-3)
