"""The Makefile's choice of interpreter and environment, with stubs for `venv` and pip."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# `-c` runs on the real interpreter under the stub's version. `-m venv` copies the stub.
PYTHON_STUB = """#!/bin/sh
if [ "$1" = -c ]; then
    exec {executable} -S -c "import sys; sys.version_info = {version}; sys.abiflags = '{flags}'
sys.modules['ensurepip'] = sys; $2"
fi
mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && echo "$0" > "$3/pyvenv.cfg"
for name in pip cfdetect; do
    printf '#!/bin/sh\\necho %s "$@" >> calls.log\\n' $name > "$3/bin/$name"
    chmod +x "$3/bin/$name"
done
"""


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copy(ROOT / "setup.cfg", tmp_path)
    Path("tools").mkdir()
    for name in ("make", "mkdir", "cp", "chmod", "touch", "mktemp", "mv"):
        Path("tools", name).symlink_to(shutil.which(name))
    write_python("first/python3", (3, 15))


def write_script(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_python(name, version=(3, 14), flags=""):
    text = PYTHON_STUB.format(executable=sys.executable, version=version, flags=flags)
    return write_script(name, text)


def run_make(*arguments):
    search_path = ":".join(str(Path.cwd() / name) for name in ("first", "second dir", "tools"))
    environment = {"PATH": search_path, "HOME": str(Path.cwd())}
    command = ["make", "run", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def read_base_python(venv=".venv"):
    return Path(Path(venv, "pyvenv.cfg").read_text().strip())


@pytest.mark.parametrize(
    "name",
    [
        "second dir/python3.14",
        "second dir/python3",
        ".pyenv/versions/3.14.2/bin/python3.14",
        ".local/share/uv/python/cpython-3.14.2-linux-x86_64-gnu/bin/python3.14",
    ],
)
def test_run_skips_failing_shim_and_other_versions(name):
    write_script("first/python3.14", "#!/bin/sh\necho 'pyenv: command not found' >&2; exit 127")
    write_python("first/python", flags="t")
    expected = write_python(name)
    process = run_make()
    assert (process.returncode, process.stderr, read_base_python()) == (0, "", expected)
    assert Path("calls.log").read_text().endswith("cfdetect evaluate\n")


@pytest.mark.parametrize("arguments", [[], ["PYTHON=python3"], ["PYTHON=missing"]])
def test_missing_python_gives_one_line(arguments):
    process = run_make(*arguments)
    (line,) = (process.stdout + process.stderr).splitlines()
    assert process.returncode != 0
    assert "python install 3.14" in line
    assert not Path(".venv").exists()


def test_python_and_venv_variables_are_used():
    write_python("first/python3.14")
    expected = write_python("custom/python")
    assert run_make(f"PYTHON={expected}", "VENV=environment").returncode == 0
    assert read_base_python("environment") == expected
    assert not Path(".venv").exists()


def test_valid_environment_is_installed_once():
    write_python("first/python3.14")
    assert [run_make().returncode for _ in range(2)] == [0, 0]
    assert Path("calls.log").read_text().count("pip install") == 1


@pytest.mark.parametrize("defect", ["wrong_version", "missing_python", "stale_pip"])
def test_invalid_environment_is_renamed_and_recreated(defect):
    expected = write_python("first/python3.14")
    run_make()
    Path(".venv/user_file").touch()
    if defect == "wrong_version":
        write_python(".venv/bin/python", (3, 15))
    elif defect == "missing_python":
        Path(".venv/bin/python").unlink()
    else:
        write_script(".venv/bin/pip", "#!/moved/bin/python\n")
    assert run_make().returncode == 0
    assert Path(".venv/bin/python").read_text() == expected.read_text()
    assert Path("calls.log").read_text().count("pip install") == 2
    assert len(list(Path().glob(".venv.old.*/.venv/user_file"))) == 1
