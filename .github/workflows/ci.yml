name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    container:
      image: rust:1.95-bookworm
      # The tests make network, mount and pid namespaces, and trace their jobs.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: apt-get update -qq && apt-get install -y -qq python3-venv
      - run: rustup component add clippy rustfmt
      - run: .ci/run
      # Apart, since it builds everything again without the tests' dependencies.
      - run: PATH=$HOME/.cache/hangdog-ci/python-1/bin:$PATH .ci/check-wheel
