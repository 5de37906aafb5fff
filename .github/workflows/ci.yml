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
          - name: The oldest torch
            command: |
              python3 -m venv /opt/oldest
              /opt/oldest/bin/pip install 'torch==2.14.*'
              make test PYTHON=/opt/oldest/bin/python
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
