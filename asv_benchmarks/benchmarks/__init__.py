"""The asv benchmarks. docs/benchmarking.md says how to run them."""
