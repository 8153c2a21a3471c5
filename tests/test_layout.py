"""The layout of the package: its root modules, the direction of imports, and their side effects."""

import ast
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE_DIRECTORY = ROOT / "cfdetect"
ROOT_MODULES = {"errors", "validation", "atomic", "tables", "version", "export", "progress"}

# Dependencies install hooks of their own, so only calls from the package are reported.
IMPORT_SIDE_EFFECT_SCRIPT = """
import importlib, logging, os, pkgutil, sys

def report_package_calls(function):
    def wrapper(*args, **kwargs):
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.partition(".")[0] == "cfdetect":
            print("side effect:", caller, function.__name__)
        return function(*args, **kwargs)
    return wrapper

class HookList(list):
    append = report_package_calls(list.append)
    insert = report_package_calls(list.insert)

os.register_at_fork = report_package_calls(os.register_at_fork)
logging.Filterer.addFilter = report_package_calls(logging.Filterer.addFilter)
sys.meta_path, sys.path_hooks = HookList(sys.meta_path), HookList(sys.path_hooks)

import cfdetect
for module in pkgutil.walk_packages(cfdetect.__path__, "cfdetect."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
for hook in (*sys.meta_path, *sys.path_hooks):
    if getattr(hook, "__module__", "").startswith("cfdetect"):
        print("side effect:", hook)
"""


def list_imported_names(source, package):
    """Returns the absolute name of everything that `source`, a module of `package`, imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return names


def test_every_form_of_import_is_listed():
    source = "import cfdetect.cli as c\nfrom cfdetect import plots\nfrom ..files import load_slots"
    expected = ["cfdetect.cli", "cfdetect.plots", "cfdetect.files.load_slots"]
    assert list_imported_names(source, "cfdetect.slots") == expected


def test_imports_follow_order_of_code_map():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/code.md").read_text("utf-8"), re.MULTILINE)
    order = re.findall(r"`(\w+)(?:\.py|/)`", " ".join(rows))
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        top_level_module = path.relative_to(PACKAGE_DIRECTORY).parts[0].removesuffix(".py")
        if top_level_module.startswith("__"):
            continue
        allowed = {f"cfdetect.{name}" for name in order[: order.index(top_level_module) + 1]}
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for name in list_imported_names(path.read_bytes(), package):
            if name.partition(".")[0] == "cfdetect":
                assert ".".join(name.split(".")[:2]) in allowed, f"{path}: {name}"


def test_package_root_holds_only_listed_modules():
    assert {path.stem for path in PACKAGE_DIRECTORY.glob("[!_]*.py")} == ROOT_MODULES
    assert {path.stem for path in PACKAGE_DIRECTORY.glob("_*.py")} == {"__init__", "__main__"}


@pytest.mark.slow
def test_import_installs_no_fork_hook_log_filter_or_import_hook():
    output = subprocess.check_output([sys.executable, "-c", IMPORT_SIDE_EFFECT_SCRIPT], text=True)
    assert re.findall("side effect: .*", output) == []
