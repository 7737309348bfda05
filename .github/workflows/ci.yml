name: CI
on: [push, pull_request]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"
jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - run: .ci/run
      - run: scripts/check-peers

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - run: brew install ffmpeg libheif
      - run: scripts/test

  swift:
    strategy:
      matrix:
        runner: [ubuntu-24.04, macos-15]
    # Both come with Swift 6.
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - run: scripts/test-swift
      - if: runner.os == 'macOS'
        run: xcodebuild build -scheme D3 -destination 'generic/platform=iOS Simulator'

  installs:
    runs-on: ubuntu-24.04
    outputs:
      digest: ${{ steps.check.outputs.digest }}
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.10" }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - id: check
        run: |
          digest=$(scripts/check-installs)
          echo "digest=$digest" >> "$GITHUB_OUTPUT"

  # Core ML itself compiles and runs the demo, which must have Linux's digest.
  # These runners' GPU is virtual, so this says little about a real one.
  core-ml:
    needs: installs
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.13" }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - run: scripts/check-installs "${DIGEST:?}"
        env:
          DIGEST: ${{ needs.installs.outputs.digest }}
