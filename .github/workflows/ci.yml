name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    # The Debian release that the project is tried on.
    container: debian:12
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Tests, samples and linters
            command: .ci/run
          - name: Sanitizers
            command: make sanitize
          - name: aarch64 under qemu
            command: apt-get install -y python3-pip && make aarch64
    steps:
      - run: apt-get update && apt-get install -y g++ git make python3 python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ strategy.job-index }}-${{ github.sha }}
          restore-keys: ccache-${{ strategy.job-index }}-
      - run: ${{ matrix.command }}

  older-torch:
    name: torch ${{ matrix.torch }}
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.9", "2.10", "2.11", "2.12", "2.13", "2.14", "2.15"]
    steps:
      - run: apt-get update && apt-get install -y g++ git make python3 python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: python3 -m venv /opt/torch && /opt/torch/bin/pip install 'torch==${{ matrix.torch }}.*'
      - run: make test PYTHON=/opt/torch/bin/python
