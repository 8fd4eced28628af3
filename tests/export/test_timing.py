"""What `--max-ms` times."""

from collections import Counter

import onnx

from kcnn.export import export, timing
from kcnn.metadata import UNFAMILIARITY
from kcnn.recipe import Recipe
from kcnn.trainer import train
from kcnn.trainer.networks import preset
from kcnn.video.frames import ClipFrame
from tests.clips import blocks, write_clip
from tests.trainer.shapes import QUICK, examples


def test_the_timed_graph_has_the_nodes_of_the_exported_one(tmp_path, monkeypatch):
    data = examples(8, 0)
    run = train(data, tmp_path / "run", **QUICK | {"steps": 2, "arch": "compact-small", "kernel": "none"})
    export(run, tmp_path / "model.onnx", form="folded", target="cpu", force=True)
    sessions, stages = [], timing.stages
    monkeypatch.setattr(timing, "stages", lambda session: sessions.append(session) or stages(session))
    timing.milliseconds([run.architecture], run.recipe, run.labels, [data[0].source])

    timed, exported = onnx.load_from_string(sessions[0].content), onnx.load(tmp_path / "model.onnx")
    assert UNFAMILIARITY in sessions[0].output_shapes
    assert Counter(n.op_type for n in timed.graph.node) == Counter(n.op_type for n in exported.graph.node)


def test_seeking_in_a_clip_is_not_timed(tmp_path, monkeypatch):
    path, now, read = write_clip(tmp_path / "clip.mp4", map(blocks, range(9))), [0], ClipFrame.read

    def slow_read(frame):
        now[0] += 1
        return read(frame)

    monkeypatch.setattr(ClipFrame, "read", slow_read)
    monkeypatch.setattr(timing, "clock_for", lambda device: lambda: now[0])
    network, frames = preset("compact", 16, 16, 3), [ClipFrame(path, 8), ClipFrame(path, 2)]
    assert timing.milliseconds([network], Recipe(16, 16), ("a", "b"), frames) == {str(network): 0}
    assert now[0] == len(frames)
