import pytest

from benchmarks import gpu_check


def test_without_a_gpu_nothing_passes(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "gpu_count", lambda: 0)
    gpu_check.main()
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 5
    assert all(line.endswith("not run  no NVIDIA GPU was found") for line in lines)


def test_a_failure_does_not_stop_the_other_parts(capsys):
    parts = {"first": (lambda: gpu_check.require(False, "far off"), None), "second": (lambda: "close", None)}
    assert not gpu_check.report(parts)
    assert capsys.readouterr().out.split() == [
        "first",
        "FAILED",
        "CheckError:",
        "far",
        "off",
        "second",
        "passed",
        "close",
    ]


def test_the_training_step_notices_a_different_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "SHAPES", {"compact": (32, 32, 3)})
    checks = gpu_check.Checks("cpu", tmp_path, steps=1)
    assert "within 0.0e+00" in checks.training_step()

    true, factors = gpu_check._loss_and_gradient, iter([1, 1.02])

    def skewed(*arguments):
        loss, gradient = true(*arguments)
        return loss, gradient * next(factors)

    monkeypatch.setattr(gpu_check, "_loss_and_gradient", skewed)
    with pytest.raises(gpu_check.CheckError, match="compact"):
        checks.training_step()


@pytest.mark.gpu
def test_on_a_gpu(capsys):
    gpu_check.main()
    assert capsys.readouterr().out.count("passed") == 5
