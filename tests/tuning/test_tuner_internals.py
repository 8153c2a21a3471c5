import keras_tuner

from cfdetect.tuning.tuner_internals import AtomicTuner, Oracle


def test_oracle_proposes_no_duplicate_trial(tmp_path):
    space = keras_tuner.HyperParameters()
    space.Choice("x", list(range(6)))
    objective = keras_tuner.Objective("score", "min")
    oracle = Oracle(objective, max_trials=6, num_initial_points=2, hyperparameters=space, seed=1)
    oracle._set_project_dir(str(tmp_path), "trials")
    for _ in range(6):
        trial = oracle.create_trial("tuner")
        oracle.update_trial(trial.trial_id, {"score": trial.hyperparameters["x"]})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    assert sorted(each.hyperparameters["x"] for each in oracle.trials.values()) == list(range(6))


def test_reloaded_oracle_reissues_running_trial(tmp_path):
    def create_tuner():
        space = keras_tuner.HyperParameters()
        space.Int("x", 0, 5, default=2)
        oracle = Oracle(keras_tuner.Objective("score", "min"), 3, hyperparameters=space, seed=1)
        return AtomicTuner(oracle, lambda hp: None, directory=str(tmp_path), project_name="trials")

    tuner = create_tuner()
    expected = tuner.oracle.create_trial("first")
    tuner.save()
    actual = create_tuner().oracle.create_trial("second")
    assert (actual.trial_id, actual.hyperparameters.values) == (expected.trial_id, {"x": 2})
