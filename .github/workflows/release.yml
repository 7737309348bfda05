# For a tag such as v0.1.0: a draft release with each platform's wheel and d3run.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"
jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --no-self-update
      - if: runner.os == 'macOS'
        run: scripts/package "$RUNNER_TEMP/release" "$GITHUB_REF_NAME"
      # The files need the glibc that they were built with, so they are built where that is 2.28.
      - if: runner.os == 'Linux'
        run: |
          docker run --rm --user "$(id -u):$(id -g)" --env HOME=/tmp --workdir /source \
            --volume "$PWD:/source" --volume "$RUNNER_TEMP:/out" --volume "$(rustc --print sysroot):/rust:ro" \
            --env TAG="$GITHUB_REF_NAME" quay.io/pypa/manylinux_2_28_x86_64 \
            sh -c 'PATH="/rust/bin:/opt/python/cp312-cp312/bin:$PATH" scripts/package /out/release "$TAG"'
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/env"
          "$RUNNER_TEMP/env/bin/pip" install "$RUNNER_TEMP"/release/*.whl
          scripts/check-demo "$RUNNER_TEMP/env/bin"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: ${{ runner.temp }}/release
          if-no-files-found: error

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with: { merge-multiple: true }
      - run: |
          sha256sum d3* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes d3* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
