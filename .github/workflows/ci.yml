name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.10", tensorflow: "2.16.2"}
          - {python: "3.11", tensorflow: "2.22.*"}
          - {python: "3.13", tensorflow: "2.22.*"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install Graphviz, and let the cluster tests make a network namespace
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq graphviz
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Lint and test
        env:
          TENSORFLOW: ${{ matrix.tensorflow }}
        run: |
          echo "tensorflow==$TENSORFLOW" > "$RUNNER_TEMP/constraints.txt"
          PIP_CONSTRAINT="$RUNNER_TEMP/constraints.txt" .ci/run

  smoke-on-macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make demo
