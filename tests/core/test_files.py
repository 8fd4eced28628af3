import stat

from kcnn.datasets import sorting
from kcnn.files import atomic, relative_path


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_replaced_or_sorted_file_is_no_more_open_than_before(tmp_path):
    (path := tmp_path / "a.png").touch(0o600)
    with atomic(path) as new:
        new.write_text("new")
        assert mode(new) == 0o600
    assert mode(path) == 0o600
    path.chmod(0o400)
    sorting.Sorter(tmp_path / "out", ["cat"], link=False).place(path, "cat", flagged=False)
    assert ((copy := tmp_path / "out" / "cat" / "a.png").read_text(), mode(copy)) == ("new", 0o400)


def test_sorting_files_of_one_name_reads_each_at_most_twice(tmp_path, monkeypatch):
    read, digest = [], sorting._digest
    monkeypatch.setattr(sorting, "_digest", lambda file: read.append(file) or digest(file))
    sources = [tmp_path / str(number) / "frame.png" for number in range(50)]
    for source in sources:
        source.parent.mkdir()
        source.write_text(source.parent.name)
    for summary in ("Copied 50 images", "There already: 50"):
        read.clear()
        sorter = sorting.Sorter(tmp_path / "out", ["cat"], link=False)
        for source in sources:
            sorter.place(source, "cat", flagged=False)
        assert summary in sorter.summary()
        assert len(read) <= 100
    assert sorted(int(path.read_text()) for path in (tmp_path / "out" / "cat").iterdir()) == list(range(50))


def test_a_relative_path_keeps_a_link_unless_it_would_lead_elsewhere(tmp_path):
    (tmp_path / "disk" / "deep").mkdir(parents=True)
    (tmp_path / "project").mkdir()
    (link := tmp_path / "project" / "link").symlink_to(tmp_path / "disk" / "deep")
    assert relative_path(link / "a.png", tmp_path / "project" / "run") == "../link/a.png"
    assert relative_path(tmp_path / "project" / "a.png", link) == "../../project/a.png"
