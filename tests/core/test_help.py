import re
import subprocess
import sys
from dataclasses import fields

import pytest

from kcnn.cli import COMMANDS, app, main
from kcnn.cli.flag_groups import GROUPS
from kcnn.settings import TrainSettings


def test_the_help_describes_each_command_and_loads_none():
    program = "import sys, kcnn.cli; kcnn.cli.main(['--help']); sys.exit(bool({'numpy', 'torch'} & set(sys.modules)))"
    out = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8", check=True).stdout
    for command in COMMANDS:
        assert re.search(rf"\W {command} +[A-Z]\w+ ", out)


def test_the_help_of_train_has_each_flag_once_and_the_common_ones_first(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    main(["train", "--help"])
    out = capsys.readouterr().out
    flags = re.findall(r"^\W [* ]*--([a-z-]+)", out, re.MULTILINE)
    expected = [
        "out",
        "resume",
        "overwrite",
        "verbose",
        *(field.name.replace("_", "-") for field in fields(TrainSettings)),
    ]
    assert sorted(flags) == sorted(expected) and flags[:2] == ["out", "unlabeled"]
    assert out.index("─ Common") < out.index("─ Advanced") < out.index("--gamma")


@pytest.mark.parametrize("command", GROUPS)
def test_the_help_starts_with_a_few_common_flags_and_names_no_empty_default(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    main([command, "--help"])
    out = capsys.readouterr().out
    title, flags = re.search(r"(?s)╭─ (?!Arguments)([\w ]+?) ─(.*?)╰", out).groups()
    assert title == "Common" and 3 <= flags.count("\n│") <= 7
    assert "default: False" not in out and "default: ()" not in out


def test_every_flag_that_a_group_names_exists():
    for titles in GROUPS.values():
        commands = (app[command] for command in GROUPS if GROUPS[command] is titles)
        names = {name for each in commands for flag in each.assemble_argument_collection() for name in flag.names}
        assert {f"--{flag.lower()}" for flags in titles.values() for flag in flags.split()} <= names
