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
  build:
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, runner: ubuntu-24.04, binary: ggufkit }
          - { platform: macos-aarch64, runner: macos-15, binary: ggufkit }
          - { platform: windows-x86_64, runner: windows-2025, binary: ggufkit.exe }
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update

      - name: Test
        run: cargo test --locked --no-fail-fast
        env:
          # On Windows `links` makes hard links, so the tests' folders must be on the drive of the build.
          TMP: ${{ runner.temp }}

      - name: Build
        run: cargo build --locked --release --package ggufkit

      # An artifact loses the permission to execute, and an archive keeps it.
      - name: Pack
        run: tar -czf "ggufkit-$PLATFORM.tar.gz" README.md LICENSE-APACHE LICENSE-MIT -C target/release "$BINARY"
        env:
          PLATFORM: ${{ matrix.platform }}
          BINARY: ${{ matrix.binary }}

      - uses: actions/upload-artifact@v4
        with:
          name: ggufkit-${{ matrix.platform }}
          path: ggufkit-${{ matrix.platform }}.tar.gz
          if-no-files-found: error

      - name: Check the Metal kernels
        if: runner.os == 'macOS'
        run: target/release/ggufkit devices --check
