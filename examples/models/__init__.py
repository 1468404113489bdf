"""The models of the examples and benchmarks. Only `small_transformer` works without PyTorch."""
