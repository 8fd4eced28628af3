from benchmarks.accuracy.estimates import row


def test_the_table_counts_the_intervals_that_hold_and_the_models_that_fall_short():
    estimate = {"mean_class_accuracy": 0.8, "interval": [0.7, 0.9]}
    runs = [{"estimate": estimate, "mean_class_accuracy": test} for test in (0.6, 0.75, 0.9, 0.95)]
    assert row("Runs", runs) == ["Runs", "2 of 4", "1", "80.0", "80.0", "20.0"]
