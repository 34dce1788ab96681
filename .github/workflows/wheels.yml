# This builds the files of a release and keeps them with the run. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [hatch_build.py, pyproject.toml, "native/**", .github/workflows/wheels.yml]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    name: Build the sdist and both wheels
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install build twine
      - run: GPUFRAC_ARCH=x86_64 python -m build
      - run: GPUFRAC_ARCH=aarch64 python -m build --wheel
      - run: twine check --strict dist/*
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: ls "dist/jupyter_gpufrac-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: dist
          if-no-files-found: error

  demo:
    name: Run the demo from the wheel on ${{ matrix.runner }}
    needs: build
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v6
        with:
          name: dist
          path: dist
      - run: python -m pip install "$(echo dist/*_"$(uname -m)".whl)[hub]"
      - run: gpufrac demo
