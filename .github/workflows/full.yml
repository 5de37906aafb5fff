# The suites that take too long for each push, where .ci/run has a sample of each.
name: Full suites

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 240
    strategy:
      fail-fast: false
      matrix:
        target: [conformance, ecosystem]
    steps:
      - run: apt-get update && apt-get install -y g++ git make python3 python3-dev python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # The first job of ci.yml builds the same objects.
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/ccache
          key: ccache-0-${{ github.sha }}
          restore-keys: ccache-0-
      - run: make ${{ matrix.target }}
