"""A resumable Bayesian search, alone or as keras-tuner's chief or worker."""

import dataclasses
import json
import math
from collections.abc import Container
from pathlib import Path
from typing import Any

import keras
import keras_tuner
from keras_tuner.engine.trial import Trial

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError, build_unknown_name_error
from cfdetect.models import Cnn, load_model
from cfdetect.scenario import Scenario
from cfdetect.scenario.revisions import serialize_slot_revision
from cfdetect.scenario.unused_fields import find_unused_fields
from cfdetect.training import check_settings, train_cnn, train_unfolded
from cfdetect.tuning.hypermodel import CnnHyperModel, UnfoldedHyperModel
from cfdetect.tuning.tuner_internals import AtomicTuner, Oracle
from cfdetect.validation import validate_false_alarm_rate, validate_integer

FORMAT_VERSION = 1
_OBJECTIVE = "val_miss_rate"
_RANDOM_TRIAL_COUNT = 8
# For each kind of model: its hypermodel, the name of trial 0, and the default numbers of training
# and validation slots.
_MODELS = {
    "cnn": (CnnHyperModel, "paper", 1_000_000, 10_000),
    "unfolded": (UnfoldedHyperModel, "default", 8000, 1000),
}


@dataclasses.dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    Attributes:
        trials: each completed trial's index, validation miss rate and hyperparameters, best first.
            Trial 0 is the paper's CNN, or the unfolded network of the default size.
        best, baseline: the models of the best trial and of trial 0, trained on the same slots.
    """

    trials: list[dict[str, Any]]
    best: Path
    baseline: Path

    def format_table(self, rows: int = 5) -> str:
        """Returns a Markdown table of the best `rows` trials and trial 0."""
        listed_trials = [
            entry for rank, entry in enumerate(self.trials) if rank < rows or not entry["trial"]
        ]
        lines = [list(listed_trials[0]), ["---"] * len(listed_trials[0])]
        for entry in listed_trials:
            label = entry["trial"] or f"0 ({self.baseline.stem})"
            lines.append(
                list((entry | {"trial": label, _OBJECTIVE: f"{entry[_OBJECTIVE]:.4f}"}).values())
            )
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def tune(
    scenario: Scenario,
    output_directory: PathLike,
    *,
    model: str = "cnn",
    num_trials: int = 30,
    num_slots: int | None = None,
    false_alarm: float = 1e-3,
    validation_slots: int | None = None,
    seed: int = 0,
    progress: bool = True,
) -> SearchResult | None:
    """Searches a hypermodel's space for the lowest validation miss rate, or resumes a search.

    keras-tuner's environment variables make the process a chief or a worker.

    Args:
        scenario: the source of the training and validation slots.
        output_directory: for the search state, the trial checkpoints and the two output models.
        model: `cnn` or `unfolded`.
        num_trials: the total trial count. A larger value extends a finished search.
        num_slots: each trial's budget, by default 1e6 or 8,000. All trials see the same slots.
        false_alarm: the false-alarm rate at which the miss rate is measured.
        validation_slots: slots on which it is measured, by default 10,000 or 1,000.
        seed: of the slots, the initial weights and the search.
        progress: whether to report on each trial, and on the device that trains it.

    Returns:
        The completed trials and the paths of the two models, or None in a worker.

    Raises:
        InputError: if an argument is out of range, `output_directory` contains a search with other
            settings or an unrelated model, or trial 0 fails.
    """
    output_directory = expand_path(output_directory)
    if model not in _MODELS:
        raise build_unknown_name_error("model", model, _MODELS)
    hypermodel_class, baseline, default_num_slots, default_validation_slots = _MODELS[model]
    num_slots = default_num_slots if num_slots is None else num_slots
    validation_slots = default_validation_slots if validation_slots is None else validation_slots
    paths = output_directory / "best.keras", output_directory / f"{baseline}.keras"
    budget: dict[str, Any] = {
        "num_slots": validate_integer("num_slots", num_slots),
        "false_alarm": validate_false_alarm_rate(false_alarm),
        "validation_slots": validate_integer("validation_slots", validation_slots),
        "seed": validate_integer("seed", seed, minimum=0, maximum=2**31),
    }
    if false_alarm * validation_slots * scenario.num_users < 1:
        raise InputError(
            f"{validation_slots:,.0f} validation slots cannot resolve a false-alarm rate of "
            f"{false_alarm:g}: increase validation_slots"
        )
    oracle = Oracle(
        keras_tuner.Objective(_OBJECTIVE, "min"),
        max_trials=validate_integer("num_trials", num_trials),
        num_initial_points=_RANDOM_TRIAL_COUNT,
        seed=budget["seed"] + 1,  # keras-tuner takes 0 to mean unseeded.
        max_consecutive_failed_trials=num_trials + 1,
    )
    oracle.verbose = 0
    settings = {
        "model": model,
        **scenario.to_settings(),
        **serialize_slot_revision(scenario),
        **budget,
        "format_version": FORMAT_VERSION,
    }
    _initialize_output_directory(output_directory, settings, find_unused_fields(scenario), paths)
    hypermodel = hypermodel_class(scenario, false_alarm, budget["seed"])
    tuner = _Tuner(oracle, hypermodel, directory=str(output_directory), project_name="trials")
    # keras-tuner would reload only a search that had the same chief, or none.
    is_worker = tuner.oracle is not oracle
    if not is_worker and (output_directory / "trials" / "oracle.json").exists():
        oracle.reload()
    tuner.search(progress=progress, **budget)
    return None if is_worker else _collect_search_result(tuner, *paths)


class _Tuner(AtomicTuner):
    """Trains with checkpoints, so that a search resumes in the middle of a trial."""

    def get_model_path(self, trial: Trial) -> Path:
        return Path(self.get_trial_dir(trial.trial_id), "model.keras")

    def run_trial(self, trial: Trial, **budget: Any) -> dict[str, float]:
        keras.backend.clear_session()
        values = trial.hyperparameters.values
        if budget["progress"]:
            print(
                f"Trial {int(trial.trial_id)}:",
                ", ".join(f"{name}={value}" for name, value in values.items()),
            )
        try:
            model = self.hypermodel.build(trial.hyperparameters)
            path = self.get_model_path(trial)
            train: Any = train_cnn if isinstance(model, Cnn) else train_unfolded
            history = train(model, path, learning_rate=values["learning_rate"], **budget)
        except InputError as error:
            # Too large, or diverged. A NaN marks the trial as failed, and the search continues.
            print(f"Trial {int(trial.trial_id)} failed: {error}")
            return {_OBJECTIVE: math.nan}
        return {_OBJECTIVE: history[-1][_OBJECTIVE]}


def _initialize_output_directory(
    directory: Path,
    settings: dict[str, Any],
    ignored_names: Container[str],
    output_paths: tuple[Path, ...],
) -> None:
    """Records the settings of a new search, or checks those and the state of an existing one."""
    path = directory / "search.json"
    if path.exists():
        check_settings(directory, _read_state(path), settings, ignored_names)
        # keras-tuner parses these itself, and its errors do not name the file.
        for pattern in ("trials/*.json", "trials/trial_*/trial.json"):
            for state_path in directory.glob(pattern):
                _read_state(state_path)
    elif any(output_path.exists() for output_path in output_paths):
        raise InputError(
            f"{directory} holds a model that a search would replace: name another directory"
        )
    else:
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(settings))


def _read_state(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except MALFORMED_FILE_ERRORS:
        raise InputError(
            f"{path} is not a valid JSON state of a search: start again in another directory"
        ) from None


def _collect_search_result(tuner: _Tuner, best: Path, baseline: Path) -> SearchResult:
    trials = tuner.oracle.trials.values()
    completed_trials = sorted(
        (trial for trial in trials if trial.status == "COMPLETED"),
        key=lambda trial: (trial.score, trial.trial_id),
    )
    trials_by_index = {int(trial.trial_id): trial for trial in completed_trials}
    if 0 not in trials_by_index:
        raise InputError(f"the {baseline.stem} model did not train: see trial 0 in {best.parent}")
    names = [entry.name for entry in tuner.oracle.hyperparameters.space]
    rows = [
        {"trial": index, _OBJECTIVE: trial.score}
        | {name: trial.hyperparameters[name] for name in names}
        for index, trial in trials_by_index.items()
    ]
    for trial, path in ((completed_trials[0], best), (trials_by_index[0], baseline)):
        with atomic_path(path) as temporary_path:
            load_model(tuner.get_model_path(trial)).save(temporary_path)
    return SearchResult(rows, best, baseline)
