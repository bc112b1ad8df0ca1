name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: |
            .cache
            ~/.cargo/registry
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'xtask/src/*.rs') }}
      - run: .ci/run
      - if: ${{ always() && hashFiles('target/report/report.md') != '' }}
        run: cat target/report/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: target/report
          if-no-files-found: ignore

  # A job of its own, so that no libtorch is anywhere near it.
  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: cargo test
      - run: cargo xtask package-check

  # The NEON kernels, and all else that needs neither libtorch nor NVIDIA's tools.
  arm:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      INSTA_UPDATE: "no"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: ~/.cargo/registry
          key: ${{ matrix.os }}-${{ hashFiles('Cargo.lock') }}
      - run: cargo test --no-fail-fast
      - if: ${{ !cancelled() }}
        run: cargo run --release --package bitexact -- run --backend simd --report target/report
      - if: ${{ always() && hashFiles('target/report/report.md') != '' }}
        run: cat target/report/report.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.os }}
          path: target/report
          if-no-files-found: ignore
