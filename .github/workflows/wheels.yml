name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install build "cibuildwheel>=3,<4"
      - run: python -m build --sdist --outdir dist
      - run: python -m cibuildwheel --output-dir dist dist/ranvier-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
