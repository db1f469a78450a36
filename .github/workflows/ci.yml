name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .ci/run

  # These build their own tools, so they run beside the tests and not after them.
  promises:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # The API is compared with that of the released commit.
          fetch-depth: 0
          persist-credentials: false
      - run: cargo xtask release deny semver platforms docs
