name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

# A later push cancels a pull request's run. Each push to main keeps its own regression check.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: bash .ci/run

  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install ".[test]"
      - run: python -m pytest -n 2

  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # The newest pyarrow installs beside NumPy 1.26, but refuses to be imported there.
      - run: pip install ".[test]" "numba==0.61.*" "numpy==1.26.*" "scikit-learn==1.6.*" "pyarrow==19.*"
      - run: python -m pytest -n 2

  newest:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: bash .ci/install-newest
      - run: python -m pytest -n 2

  regressions:
    if: ${{ !github.event.created }} # a branch's first push has nothing before it
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: git fetch --depth 1 origin "$BASE"
      - run: pip install ".[bench]"
      - run: python asv_benchmarks/compare.py "$BASE" HEAD
