"""Subclasses of keras-tuner's oracle and tuner whose state survives a kill or a full disk.

These are the only uses of its private API. `setup.cfg` bounds its version because of them.
"""

import json
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from cfdetect.atomic import PathLike, atomic_path


class Oracle(keras_tuner.oracles.BayesianOptimizationOracle):
    """A Bayesian oracle whose first trial has the default values, and which repeats no trial."""

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if not self.trials:
            defaults = {entry.name: entry.default for entry in self.hyperparameters.space}
            return {"status": "RUNNING", "values": defaults}
        proposal = super().populate_space(trial_id)
        previous_values = [trial.hyperparameters.values for trial in self.trials.values()]
        return self._random_populate_space() if proposal["values"] in previous_values else proposal

    def save(self) -> None:
        _save_state(self, self._get_oracle_fname())

    def reload(self) -> None:
        super().reload()
        # A trial is saved before the oracle is, so its own file determines whether it is rerun.
        self._retry_queue = [key for key, trial in self.trials.items() if trial.status == "RUNNING"]

    def _save_trial(self, trial: Trial) -> None:
        _save_state(trial, Path(self._get_trial_dir(trial.trial_id), "trial.json"))


class AtomicTuner(keras_tuner.Tuner):
    """A tuner whose state files are replaced atomically."""

    def save(self) -> None:
        if not self._is_worker():
            self.oracle.save()
        _save_state(self, self._get_tuner_fname())


def _save_state(stateful: keras_tuner.Oracle | keras_tuner.Tuner | Trial, path: PathLike) -> None:
    """Writes the state atomically. keras-tuner's `save` truncates the file before writing."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(json.dumps(stateful.get_state()))
