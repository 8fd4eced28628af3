"""Priors: from images to the factor U of a kernel, Σ = UUᵀ."""
