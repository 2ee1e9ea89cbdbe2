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
      # For Python 3.12: ttnn has no wheel for Debian's 3.11.
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  install:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.9" }
      - run: rustup default 1.95 && rustup target add aarch64-unknown-linux-gnu
      - run: .ci/check-install

  aarch64:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95 && rustup target add aarch64-unknown-linux-gnu
      - run: cargo check --locked --workspace --target aarch64-unknown-linux-gnu
