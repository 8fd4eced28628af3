import re
import socket
import tempfile
from pathlib import Path

import pytest

from benchmarks.reporting import ROOT
from kcnn import KcnnError
from kcnn.cli import main
from kcnn.serve import sockets, supervisor


@pytest.mark.parametrize(
    ("cores", "gpus", "device", "workers", "devices"),
    [
        (3, 0, "auto", None, ["auto"] * 3),
        (64, 2, "cpu", None, ["cpu"] * 16),
        (8, 1, "cuda", None, ["cuda"] * 8),
        (8, 2, "auto", None, ["auto:0", "auto:1"] * 4),
        (3, 2, "cuda", None, ["cuda:0", "cuda:1", "cuda:0"]),
        (8, 4, "cuda:3", None, ["cuda:3"] * 8),
        (8, 4, "cuda", 2, ["cuda:0", "cuda:1"]),
    ],
)
def test_workers_follow_the_cores_and_spread_over_gpus(monkeypatch, cores, gpus, device, workers, devices):
    monkeypatch.setattr(supervisor, "usable_cores", lambda: cores)
    monkeypatch.setattr(supervisor, "gpu_count", lambda: gpus)
    assert supervisor.plan_workers(device, workers) == devices


def test_no_workers_is_refused():
    with pytest.raises(KcnnError, match="--workers"):
        supervisor.plan_workers("cpu", 0)


def test_on_windows_the_one_socket_listens_before_the_workers_get_it(monkeypatch):
    monkeypatch.setattr(sockets, "WINDOWS", True)
    first, second = sockets.bind("127.0.0.1", 0, 2)
    with first:
        assert first is second and first.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)


def test_with_no_temporary_folder_shared_memory_serves_or_the_message_names_the_variable(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    monkeypatch.setattr(supervisor, "SHARED_MEMORY", str(tmp_path))
    assert Path(supervisor._private_folder()).parent == tmp_path
    monkeypatch.setattr(supervisor, "SHARED_MEMORY", tempfile.tempdir)
    with pytest.raises(KcnnError, match="TMPDIR"):
        supervisor._private_folder()


def test_no_example_publishes_a_port_to_the_network_without_a_key():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    commands = [line for page in pages for line in re.findall(r"docker run .*-p .*", page.read_text("utf-8"))]
    assert commands and all("-p 127.0.0.1:" in line or "API_KEY" in line for line in commands)


def test_a_port_that_another_kcnn_has_is_refused(server, model_files, capsys):
    with pytest.raises(SystemExit):
        main(["serve", str(model_files[0]), "--port", str(server.port), "--workers", "2"])
    assert f"Cannot listen on 127.0.0.1:{server.port}: Address already in use" in capsys.readouterr().err
