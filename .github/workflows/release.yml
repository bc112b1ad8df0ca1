name: Release

# A tag such as v0.1.0 makes a draft release with the wheels. A run by hand only builds and tries them.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-14, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      # On Linux this builds in a manylinux container, so that the wheel runs with an old glibc.
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.17.1
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --release --out wheels
      - name: Try it as a new user would
        run: |
          pip install wheels/*.whl pytest
          cd "$RUNNER_TEMP"
          bitexact golden check
          bitexact init quant.quantize
          pytest test_kernel.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: wheels/*.whl

  draft:
    if: ${{ github.ref_type == 'tag' }}
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: wheels
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" wheels/*.whl --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
