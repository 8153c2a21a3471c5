"""Every import path that the manual of release 0.1.0 shows must resolve."""

import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

PUBLIC_NAMES = Path(__file__).with_name("public_names.txt").read_text().split()


def run_python(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_public_names_are_importable():
    for name in PUBLIC_NAMES:
        assert pkgutil.resolve_name(":".join(name.rsplit(".", 1))) is not None


@pytest.mark.slow
def test_public_names_are_attributes_after_bare_import():
    # dir() is checked first, because importing one submodule can bind another as a side effect.
    submodules = sorted({name.split(".")[1] for name in PUBLIC_NAMES})
    code = f"import cfdetect; print(set({submodules}) - set(dir(cfdetect)))\n"
    assert run_python(code + "\n".join(PUBLIC_NAMES)) == "set()\n"


def test_star_import_exports_no_submodules():
    import cfdetect

    top_level_names = {name.split(".")[1] for name in PUBLIC_NAMES if name.count(".") == 1}
    assert top_level_names <= set(cfdetect.__all__)
    assert not {"result", "scenario", "files"} & set(cfdetect.__all__)


def test_submodule_attribute_is_imported_lazily():
    code = "import sys, cfdetect; cfdetect.scenario.TYPICAL_FAULTS; print('keras' in sys.modules)"
    assert run_python(code) == "False\n"
