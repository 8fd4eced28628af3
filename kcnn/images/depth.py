"""Scaling values of more than 8 bits."""


def choose_levels(low: float, high: float, whole: bool) -> tuple[float, float]:
    return 0.0, float(2 ** max(8, int(high).bit_length()) - 1)
