# Builds and tests the client on each of its systems, packs it, and starts it from each package there.
# The packages are kept as artifacts, and are not published.
name: client

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include: &systems
          # Its glibc is no newer than Debian 12's, on which the command needs only 2.34.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # The program then needs no Visual C++ runtime, and its build no assembler.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      AWS_LC_SYS_PREBUILT_NASM: "1"
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Test the command, its files and its TLS
        run: |
          rustup toolchain install
          cargo test --locked --no-default-features -p anchorite -p anchorite-files -p anchorite-tls
      - name: Build
        run: cargo build --locked --release --no-default-features -p anchorite
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.target }}
          path: target/release/anchorite${{ runner.os == 'Windows' && '.exe' || '' }}
          if-no-files-found: error

  pack:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          pattern: "*-*"
          path: programs
      - name: Write the wheels and the npm packages
        run: |
          rustup toolchain install
          for program in programs/*/*; do
            target=$(basename "$(dirname "$program")")
            ANCHORITE=$program cargo xtask client "$target" "packages/$target"
          done
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: packages
          path: packages
          if-no-files-found: error

  start:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        include: *systems
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: packages
      - name: Start it with uvx and with npx
        working-directory: ${{ matrix.target }}
        run: |
          pipx run uv tool run --from ./*.whl anchorite --version
          npx --yes --package ./*.tgz anchorite --version
