"""Compares a custom detector, a plain NumPy function, with two built-in ones."""

import numpy as np

import cfdetect


def capon(y, pilots):
    """y [slot, ap, symbol, antenna], pilots [symbol, user] -> scores [slot, user]."""
    y = y / (np.linalg.norm(y, axis=(2, 3), keepdims=True) + 1e-30)
    covariance = (y @ y.conj().mT).sum(axis=1) + 1e-3 * np.eye(len(pilots))
    unit_pilots = pilots / np.linalg.norm(pilots, axis=0)
    return 1 / (unit_pilots.conj() * (np.linalg.inv(covariance) @ unit_pilots)).sum(axis=1).real


if __name__ == "__main__":
    scenario = cfdetect.Scenario.preset("urban")
    print(cfdetect.evaluate(scenario, [capon, "correlation", "pooled"], num_slots=500))
