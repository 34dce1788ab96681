name: Docs

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    name: Build the site, with warnings as errors
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: python -m pip install --upgrade pip # --group needs pip 25.1
      - run: python -m pip install . --group docs
      - run: sphinx-build -W --keep-going -b html docs docs/_build
      - uses: actions/upload-artifact@v5
        with:
          name: site
          path: docs/_build
          if-no-files-found: error
