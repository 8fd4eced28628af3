import sys

import pytest

from tests.core import layouts

oversized = pytest.importorskip("tests.core.oversized") if sys.platform == "linux" else None


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("name", oversized.FILES if oversized else [])
def test_a_small_hostile_file_is_refused_under_a_cap_and_leaves_nothing(name, tmp_path):
    result = oversized.attempt(name, tmp_path)
    assert result["refused"], result["message"]
    assert result["bytes_left"] == 0


@pytest.mark.parametrize("job", layouts.JOBS)
def test_every_image_of_an_awkward_layout_is_found(job, tmp_path):
    assert job(tmp_path, 20)() == 20


def test_a_folder_deeper_than_pythons_stack(tmp_path):
    assert layouts.deep(tmp_path, 1100, 1)() == 1100
    folder = tmp_path.joinpath("0", *"a" * 1099)
    (folder / "frame.png").unlink()
    for path in [folder, *folder.parents][:1100]:  # `rmtree` would run out of stack.
        path.rmdir()
