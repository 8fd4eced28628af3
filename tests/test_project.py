"""The project as a whole: its layers, its wheel and its demo."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from kcnn.cli import COMMANDS, main
from tests.trainer.shapes import write_folder

ROOT = Path(__file__).parent.parent
STAGES = {"kcnn.trainer", "kcnn.export", "kcnn.serve"}
MAY_IMPORT = {"kcnn": set(), "trainer": {"kcnn.trainer"}, "export": STAGES - {"kcnn.serve"}, "serve": {"kcnn.serve"}}


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_each_folder_imports_only_what_it_may(folder):
    banned = {
        "benchmarks",
        "tests",
        *(STAGES - MAY_IMPORT[folder]),
        *(["torch"] if folder in ("kcnn", "serve") else []),
    }
    for path in (ROOT / folder).rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        is_command = path.parent.name == "cli"  # A command loads its stage when it is called.
        for name in imports(tree.body if is_command else ast.walk(tree)):
            if not (is_command and name.startswith("kcnn.serve.settings")):
                assert not any(f"{name}.".startswith(f"{module}.") for module in banned), f"{path} imports {name}"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    main([command, "--help"])
    assert f"kcnn {command}" in capsys.readouterr().out


def test_without_the_train_extra_predicting_loads_and_training_names_the_extra():
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'scipy', 'sklearn']))\n"
        "import kcnn.cli.evaluate, kcnn.cli.bench, kcnn.serve.app; kcnn.cli.main(['train', 'data', '--out', 'run'])"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.fullmatch(r"kcnn: \S+ is not installed.*\[train\].*\n", result.stderr)


def test_the_wheel_holds_every_file_and_does_the_main_job_outside_the_checkout(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "kcnn-demo*", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "build", "-wnx", "-o", tmp_path, source], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for folder in MAY_IMPORT:
        installed = site / "kcnn" / ("" if folder == "kcnn" else folder)
        assert [
            p for p in (source / folder).rglob("*") if not (installed / p.relative_to(source / folder)).exists()
        ] == []

    write_folder(work / "photos", 6)
    for name in ("export", "serve", "trainer"):  # A user's own modules must not shadow the stages.
        (work / f"{name}.py").write_text("raise SystemExit('shadowed')")
    program = (
        "import kcnn.cli\n"
        "kcnn.cli.main('train photos --out run --steps 20 --batch-size 16 --no-pretrained --folds 2'.split())\n"
        "kcnn.cli.main('export run --out model.onnx'.split())\n"
        "kcnn.cli.main('eval model.onnx photos --json --include-seen'.split())\n"
        "print(kcnn.trainer.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    result = subprocess.run([sys.executable, "-c", program], cwd=work, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert '"accuracy": 1.0' in result.stdout
    assert str(site) in result.stdout


@pytest.mark.report
def test_the_demo_shows_the_gain_through_the_server_and_leaves_a_run_and_a_model(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kcnn-demo").mkdir()
    main(["demo", "digits", "--steps", "60"])
    accuracies = dict(re.findall(r"^(k?CNN) +([\d.]+)%", capsys.readouterr().out, re.MULTILINE))
    assert float(accuracies["kCNN"]) > float(accuracies["CNN"]) + 4 > 50
    assert all((tmp_path / "kcnn-demo-2" / name).exists() for name in ("model.onnx", "run/report.html"))


@pytest.mark.report
def test_the_inspection_demo_ends_with_a_picture_of_a_found_defect(capsys, tmp_path):
    main(["demo", "inspection", "--steps", "60", "--out", str(tmp_path / "demo")])
    out = capsys.readouterr().out
    caught, false_rejects = map(int, re.findall(r"(\d+) of 20", out))
    assert caught > false_rejects + 5
    with Image.open(out.split()[-1]) as picture:
        assert (255, 40, 0) in {colour for _, colour in picture.getcolors(2**20)}
