# A tag such as v0.1.0 builds the four archives and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # The oldest Ubuntu on offer, since a binary needs a glibc as new as its builder's.
          - {os: ubuntu-22.04, target: x86_64-unknown-linux-gnu}
          - {os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu}
          - {os: macos-15-intel, target: x86_64-apple-darwin}
          - {os: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.os }}
    env:
      NAME: toktach-${{ github.ref_name }}-${{ matrix.target }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked
      - run: cargo build --release --locked
      - name: Check that the tag is the crate's version
        run: test "$(target/release/toktach --version)" = "toktach ${GITHUB_REF_NAME#v}"
      - name: Pack the archive
        run: |
          mkdir -p "$NAME/completions"
          cp -R target/release/toktach README.md LICENSE-* config dashboards docs "$NAME"
          "$NAME/toktach" completions bash >"$NAME/completions/toktach.bash"
          "$NAME/toktach" completions fish >"$NAME/completions/toktach.fish"
          "$NAME/toktach" completions zsh >"$NAME/completions/_toktach"
          tar -czf "$NAME.tar.gz" "$NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: ${{ env.NAME }}.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum toktach-*.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes --verify-tag toktach-*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
