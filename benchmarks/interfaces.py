"""Each feature through each interface, for one slot and for many."""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

import cfdetect
from benchmarks.harness import measure_seconds
from benchmarks.markdown import print_header, print_row
from cfdetect.datasets import custom_config
from cfdetect.datasets.builder import CellFreeActivity
from cfdetect.files import load_slots, save_slots
from cfdetect.slots import Slots, convert_to_real

LARGE_SLOT_COUNT = 1024
COMMANDS = (
    "--help",
    f"simulate paper --slots {LARGE_SLOT_COUNT} --out slots.mat",
    "detect slots.mat --detector pooled --out active.csv",
    "detect slots.mat --out active.csv --save-threshold threshold.json",
    "detect slots.mat --out active.csv --threshold threshold.json",
    "evaluate",
    "plot results",
    "sweep paper --over num_aps=10,20 --detector pooled --out sweep",
    "train paper --slots 10240 --out cnn.keras",
    "export unfolded --format savedmodel --out exported",
)

# Processes the given slots, or generates the same number.
Job = Callable[[Slots], object]


def print_report() -> None:
    """Prints two tables, all for the `paper` scenario."""
    scenario = cfdetect.Scenario.preset("paper")
    slots = cfdetect.Simulator(scenario, stream="validation").draw(LARGE_SLOT_COUNT)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        print_header(
            "Operation", "Interface", "One slot, ms", f"{LARGE_SLOT_COUNT:,} slots, slots/s"
        )
        for operation, interface, job in _generate_jobs(scenario, slots):
            single_seconds, batch_seconds = (
                measure_seconds(partial(job, each)) for each in (slots[:1], slots)
            )
            print_row(
                operation,
                interface,
                f"{1e3 * single_seconds:,.2f}",
                f"{LARGE_SLOT_COUNT / batch_seconds:,.0f}",
            )
        print_header("From a cold start", "Seconds")
        for command in COMMANDS:
            start = time.perf_counter()
            arguments = [sys.executable, "-m", "cfdetect", *command.split()]
            subprocess.run(arguments, check=True, capture_output=True)
            print_row(f"`cfdetect {command}`", f"{time.perf_counter() - start:.1f}")


def _generate_jobs(scenario: cfdetect.Scenario, slots: Slots) -> Iterator[tuple[str, str, Job]]:
    simulator = cfdetect.Simulator(scenario)
    yield "simulate", "`draw`, with all gains", lambda batch: simulator.draw(len(batch))
    yield "simulate", "`tf.data`", _build_stream_job(simulator.dataset)
    builder = CellFreeActivity(
        config=custom_config(scenario, num_slots=LARGE_SLOT_COUNT), data_dir="tfds"
    )
    with contextlib.redirect_stdout(io.StringIO()):
        builder.download_and_prepare()
    yield (
        "read",
        "TFDS",
        _build_stream_job(builder.as_dataset("test", as_supervised=True).repeat().batch),
    )
    for suffix in (".npz", ".mat", ".h5"):
        yield "write and read", f"`{suffix}`", partial(_write_and_read, f"file{suffix}")

    for name in ("unfolded", "cnn"):
        yield f"`{name}`", "`score`", cfdetect.load_detector(name).score_slots
        for format in ("savedmodel", "onnx", "litert"):
            cfdetect.export_model(name, f"{name}.{format}", format)
            extra_inputs = {"pilots": convert_to_real(slots.pilots)} if name == "unfolded" else {}
            yield (
                f"`{name}`",
                format,
                partial(_run_in_batches, _load_export(name, format), extra_inputs),
            )
    yield (
        "`unfolded`",
        "`detect`, stored threshold",
        lambda batch: cfdetect.detect(batch.y, batch.pilots, threshold=0),
    )


def _build_stream_job(batched: Callable[[int], tf.data.Dataset]) -> Job:
    iterators = {count: iter(batched(min(count, 256))) for count in (1, LARGE_SLOT_COUNT)}
    return lambda slots: [next(iterators[len(slots)]) for _ in range(0, len(slots), 256)]


def _write_and_read(path: str, slots: Slots) -> None:
    save_slots(path, slots)
    load_slots(path)


def _load_export(name: str, format: str) -> Callable[..., Any]:
    path = f"{name}.{format}"
    if format == "savedmodel":
        loaded = tf.saved_model.load(path)
        return lambda **inputs: loaded.serve(**inputs)
    if format == "onnx":
        from onnxruntime import InferenceSession

        session = InferenceSession(path)
        return lambda **inputs: session.run(None, inputs)
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(path, num_threads=2).get_signature_runner()


def _run_in_batches(run: Callable[..., Any], extra_inputs: dict[str, Any], slots: Slots) -> None:
    for batch in slots.batches(32):
        run(y=convert_to_real(batch.y), **extra_inputs)
