"""What the base install holds, and how it behaves without the extras and on Windows."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kcnn import ImageError
from kcnn.images import decode_cost, load_image
from kcnn.recipe import Recipe
from tests.core.images.samples import encode, scene

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def packages(extra=None, system="linux", machine="x86_64"):
    found = set()
    for wanted in map(Requirement, PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]):
        if wanted.name == "kcnn":
            found.update(*(packages(other, system, machine) for other in wanted.extras))
        elif not wanted.marker or wanted.marker.evaluate({"sys_platform": system, "platform_machine": machine}):
            found.add(wanted.name)
    return found


@pytest.mark.parametrize(
    ("system", "machine", "runtime", "resizer"),
    [
        ("linux", "x86_64", "onnxruntime-gpu", True),
        ("linux", "aarch64", "onnxruntime", False),
        ("darwin", "arm64", "onnxruntime", True),
        ("win32", "AMD64", "onnxruntime-gpu", True),
        ("win32", "ARM64", "onnxruntime", False),
    ],
)
def test_each_platform_gets_one_runtime_and_only_packages_that_it_has_wheels_for(system, machine, runtime, resizer):
    names = packages(None, system, machine) | packages("cuda", system, machine)
    assert [name for name in names if name.startswith("onnxruntime")] == [runtime]
    assert ("cykooz.resizer" in names) == resizer


def test_x265_comes_only_when_it_is_asked_for():
    extras = [None, *PROJECT["optional-dependencies"]]
    assert {extra for extra in extras if "pillow-heif" in packages(extra)} == {"heic", "dev"}


@pytest.mark.parametrize("function", [load_image, decode_cost])
def test_without_the_extra_a_heic_is_refused_with_its_name(function, monkeypatch):
    data = encode(scene(), "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"HEIC.*\[heic\] extra"):
        function(data, Recipe(8, 8))


def test_help_under_a_windows_code_page():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run([sys.executable, "-m", "kcnn", "train", "--help"], env=environment, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"--gamma" in result.stdout


def test_nothing_needs_faiss_whose_openmp_clashes_with_torchs_on_macos():
    root = Path(__file__).parents[2]
    sources = [
        root / "pyproject.toml",
        *(path for name in ("kcnn", "trainer", "export") for path in (root / name).rglob("*.py")),
    ]
    assert len(sources) > 100 and not [path for path in sources if "faiss" in path.read_text("utf-8").lower()]
