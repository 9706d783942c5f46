name: tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:12
      options: --privileged --init # the tests mount, and start containers
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git python3 python3-pip
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # tests/release takes the releases from the history
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD"
      # Other projects' files are not ours to commit, so the tests that read them cannot run here.
      - run: .ci/run -m "not heavy and not corpus"

  # The other tests need Linux's services, and its stand-ins for hardware.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        machine: [macos-latest, windows-latest]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: python -m pip install pytest psutil packaging
      - run: python -m pytest tests/hosts --confcutdir tests/hosts
