import pytest

from kcnn.cli import main
from kcnn.trainer import train
from tests.browser import chromium
from tests.trainer.review.pages import PHONE
from tests.trainer.review.spots import WRONG, each_class, write_spots


@pytest.fixture(scope="session")
def spots_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("spots")
    data = write_spots(root / "data", each_class(12) | each_class(10, "unlabeled") | WRONG, 0)
    write_spots(root / "new", each_class(6), 1)
    return train(data, root / "run", steps=60, batch_size=16, device="cpu", kernel="colour", folds=2, flip=False)


@pytest.fixture(scope="session")
def offline_browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("chromium")) as browser:
        browser.execute_cdp_cmd("Network.enable", {})
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["https://*"]})
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", PHONE)
        yield browser


@pytest.fixture
def kcnn(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            main([*map(str, arguments)])
        except SystemExit as stop:
            return (stop.code, *capsys.readouterr())
        return (0, *capsys.readouterr())

    return run
