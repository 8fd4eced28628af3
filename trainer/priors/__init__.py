"""The priors stage: it computes each kernel's features, and a factor U of the kernel matrix, Σ = UUᵀ."""
