name: Test and build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  CARGO_INCREMENTAL: "0"
  CARGO_TERM_COLOR: always
  RUSTUP_TOOLCHAIN: stable

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt --no-self-update
      - run: pip install --requirement .ci/requirements.txt
      - run: .ci/lint-python
      - run: .ci/lint-rust

  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04, binary: ggufkit }
          - { platform: linux-aarch64, runner: ubuntu-24.04-arm, binary: ggufkit }
          - { platform: macos-aarch64, runner: macos-15, binary: ggufkit }
          - { platform: windows-x86_64, runner: windows-2025, binary: ggufkit.exe }
    env:
      PLATFORM: ${{ matrix.platform }}
      BINARY: ${{ matrix.binary }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"

      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update

      - name: Test
        run: cargo test --locked --no-fail-fast
        env:
          # On Windows `links` makes hard links, so the tests' folders must be on the drive of the build.
          TMP: ${{ runner.temp }}

      # On Linux it builds in a container, against glibc 2.28.
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          working-directory: cli/python
          args: --release --out dist
          manylinux: "2_28"

      - name: Test the wheel
        run: |
          pip install cli/python/dist/*.whl
          python -m unittest discover --start-directory tests/python

      # The archive has the wheel's binary. An artifact loses the permission to execute, and an archive keeps it.
      - name: Pack
        run: |
          cp "$(python -c 'import ggufkit; print(ggufkit.find_binary())')" "$BINARY"
          tar -czf "ggufkit-$PLATFORM.tar.gz" README.md LICENSE-APACHE LICENSE-MIT "$BINARY"
          cp cli/python/dist/*.whl .

      - uses: actions/upload-artifact@v4
        with:
          name: ggufkit-${{ matrix.platform }}
          path: |
            ggufkit-${{ matrix.platform }}.tar.gz
            *.whl
          if-no-files-found: error

      - name: Check the Metal kernels
        if: runner.os == 'macOS'
        run: ggufkit devices --check
