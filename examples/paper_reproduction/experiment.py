"""Training and evaluation for one network size."""

import cfdetect
from cfdetect.models import build_cnn, unpack_cnn
from cfdetect.result import Result
from cfdetect.training import settle_statistics, train_cnn
from paper_reproduction.curves import CURVE_FALSE_ALARMS, LABEL_COLUMNS, compute_metrics
from paper_reproduction.settings import BASE_APS, FULL_BUDGET
from paper_reproduction.weights import resize_weights_for_antennas, resize_weights_for_aps


class Experiment:
    """The model and the evaluations for one number of antennas and of APs."""

    def __init__(self, antennas, aps, args):
        self.scenario = cfdetect.Scenario.preset("paper", num_antennas=antennas, num_aps=aps)
        self.antennas, self.aps, self.args = antennas, aps, args
        self.base = None if aps == BASE_APS else Experiment(antennas, BASE_APS, args)
        self.single_antenna = None if antennas == 1 else Experiment(1, aps, args)
        self.is_pretrained = args.shipped and not self.base and not self.single_antenna
        if self.base:
            self.name, self.slots = f"{self.base.trained_name}_m{aps}", args.fine_tune
            self.budget = f"{self.base.budget} at M = {BASE_APS}, then {self.slots:,}"
        else:
            self.name = "shipped" if self.is_pretrained else f"n{antennas}"
            self.slots = (FULL_BUDGET["slots"] if self.is_pretrained else args.slots)[antennas - 1]
            self.budget = f"{self.slots:,}"
        self.trained_name = f"{self.name}_train{self.slots}"

    def build_trained_cnn(self):
        """Returns the pretrained CNN, or trains one, resuming from its checkpoint."""
        if self.is_pretrained:
            return unpack_cnn()
        model, path = build_cnn(self.scenario, seed=0), self.args.runs / f"{self.name}.keras"
        if self.base:
            model.set_weights(resize_weights_for_aps(self.base.build_trained_cnn(), self.aps))
        print(path)
        # Seed 0 would repeat the activity that the base model has trained on.
        seed = 1 if self.base else 0
        train_cnn(model, path, self.slots, seed=seed, validation_slots=self.args.test)
        return model

    def build_widened_cnn(self):
        """Returns the one-antenna CNN resized to this antenna count."""
        model = build_cnn(self.scenario)
        model.set_weights(
            resize_weights_for_antennas(self.single_antenna.build_trained_cnn(), self.antennas)
        )
        settle_statistics(model, cfdetect.Simulator(self.scenario).dataset(256))
        return model

    def list_detectors(self):
        """Yields each detector's name, file stem, training budget and factory."""
        yield "cnn", self.trained_name, self.budget, self.build_trained_cnn
        if single_antenna := self.single_antenna:
            yield (
                "widened",
                f"{single_antenna.trained_name}_n{self.antennas}",
                single_antenna.budget,
                self.build_widened_cnn,
            )
        if not self.base:
            yield "covariance", f"n{self.antennas}_covariance", "", lambda: "covariance"

    def measure_curves(self):
        """Yields each requested detector's key and rows of results.csv, reusing saved results."""
        slots = self.args.test
        for name, stem, budget, create_detector in self.list_detectors():
            if name not in self.args.detectors:
                continue
            path = self.args.runs / f"{stem}_test{slots}.npz"
            if not path.exists():
                detectors = {name: create_detector()}
                result = cfdetect.evaluate(self.scenario, detectors, num_slots=slots, progress=True)
                result.save(path)
            measurement, key = Result.load(path)[name], (name, self.antennas, self.aps)
            labels = dict(zip(LABEL_COLUMNS, (*key, measurement.knows, budget, slots), strict=True))
            rates = filter(measurement.scores.resolves, CURVE_FALSE_ALARMS)
            yield key, [labels | compute_metrics(rate, measurement.scores) for rate in rates]
