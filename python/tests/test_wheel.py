"""These tests run against the installed wheel, as do all the others."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest

import progent

CHECKOUT = Path(__file__).resolve().parents[2]


def python(*args, typed=""):
    ran = subprocess.run([sys.executable, *args], input=typed, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_it_uses_its_own_z3_and_installs_no_command():
    loaded = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libz3" in line}
    assert [Path(path).parent.name for path in loaded] == ["progent_rs.libs"]
    distribution = importlib.metadata.distribution("progent-rs")
    assert (distribution.version, list(distribution.entry_points)) == (progent.__version__, [])
    assert {"py.typed", "_native.pyi", "LICENSE-Z3"} <= {file.name for file in distribution.files}


def test_importing_loads_dotenv_and_nothing_heavy():
    Path(".env").write_text("PROGENT_POLICY_MODEL=canary\n")
    code = (
        "import progent, sys; print(progent.get_policy_model(), {'jsonschema', 'pydantic', 'openai'} & {*sys.modules})"
    )
    assert python("-c", code) == "canary set()\n"


def test_the_stub_describes_the_extension():
    stub = Path(progent.__file__).with_name("_native.pyi").read_text()
    described = set(re.findall(r"(?:def|class) ([A-Za-z]\w*)", stub)) | {"VERSION"}
    exported = [getattr(progent._native, name) for name in progent._native.__all__]
    methods = {name for it in exported if isinstance(it, type) for name in vars(it) if not name.startswith("_")}
    assert described == {*progent._native.__all__, *methods}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert examples
    python("-c", "\n".join(examples), typed="n\n")
