from benchmarks.accuracy.parts import NOISE, gains, measure
from benchmarks.splits import keep_labels
from kcnn.settings import TrainSettings
from tests.trainer.shapes import examples


def test_a_gain_is_from_the_mean_of_both_seeds_and_is_0_on_a_draw_without_the_part():
    def draw(**arms):
        return {"arms": {name.replace("_", " "): {"accuracy": accuracy} for name, accuracy in arms.items()}}

    seeds = {"0": draw(default=1.0, another_seed=0.5, hog=0.5), "1": draw(default=0.25, another_seed=0.25)}
    assert gains({"tiles/default": {"seeds": seeds}}) == {"hog": {"tiles": 12.5}, NOISE: {"tiles": 25}}


def test_each_kernel_that_the_teacher_uses_is_left_out_in_turn():
    settings = TrainSettings(steps=2, batch_size=16, pretrained=False)
    figures = measure(keep_labels(examples(24, 0), 15, 0), settings)
    used = figures["arms"]["default"]["kernels"]
    assert figures["scored"] == 9 and used
    assert all(name not in figures["arms"][name]["kernels"] for name in used)
