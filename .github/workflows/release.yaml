# Builds the wheel and the images of a tag such as v0.2.0, and tries them. It publishes nothing.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip wheel --no-deps --wheel-dir dist .
      - name: Install it, which fails unless the tag is its version
        run: pip install --constraint constraints.txt "dist/softwood-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - run: softwood evaluate models/penguins models/penguins.csv
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        extras: ["postgres,grpc,tracing", train]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --build-arg "EXTRAS=$EXTRAS" --tag softwood .
        env:
          EXTRAS: ${{ matrix.extras }}
      - run: docker run --rm --read-only softwood inspect /models/penguins
