# Run by hand, with a tag such as v0.1.0: a draft release with each platform's wheel and d3run, and the Swift package's
# framework. The tagged commit must hold that framework's checksum, so the workflow makes the commit and the tag itself.
name: Release
on:
  workflow_dispatch:
    inputs:
      tag:
        description: The version in Cargo.toml, after a `v`
        required: true
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"
  TAG: ${{ inputs.tag }}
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
        run: |
          scripts/package "$RUNNER_TEMP/release" "$TAG"
          scripts/build-library
          swift build
          ditto -c -k --keepParent target/library/CD3.xcframework "$RUNNER_TEMP/release/CD3.xcframework.zip"
      # The files need the glibc that they were built with, so they are built where that is 2.28.
      - if: runner.os == 'Linux'
        run: |
          docker run --rm --user "$(id -u):$(id -g)" --env HOME=/tmp --workdir /source \
            --volume "$PWD:/source" --volume "$RUNNER_TEMP:/out" --volume "$(rustc --print sysroot):/rust:ro" \
            --env TAG quay.io/pypa/manylinux_2_28_x86_64 \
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
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { merge-multiple: true, path: dist }
      - name: Commit the framework's checksum, and tag that commit
        run: |
          url="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$TAG/CD3.xcframework.zip"
          checksum=$(sha256sum dist/CD3.xcframework.zip | cut -d ' ' -f 1)
          sed -i -e "s|^let frameworkURL = .*|let frameworkURL = \"$url\"|" \
            -e "s|^let frameworkChecksum = .*|let frameworkChecksum = \"$checksum\"|" Package.swift
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message "Release $TAG" Package.swift
          git tag "$TAG"
          git push --atomic origin HEAD "$TAG"
      - working-directory: dist
        run: |
          sha256sum d3* CD3* > SHA256SUMS
          gh release create "$TAG" --draft --verify-tag --generate-notes d3* CD3* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
