name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  quick:
    name: The quick suite on Python ${{ matrix.python }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --editable '.[test]'
      - run: pytest -n 4

  thorough:
    name: Every check and test
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    # .ci/run needs Debian's packages, and its tests make accounts, mounts and namespaces.
    container:
      image: debian:bookworm
      options: --init --privileged
    steps:
      - run: apt-get update && apt-get install --yes build-essential ca-certificates git procps python3-dev
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a test upgrades from the first release
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
