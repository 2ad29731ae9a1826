# Builds the archive on two machines, in two folders, and publishes it only if the bytes are the same.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  build:
    strategy:
      matrix:
        folder: [first, second-in-a-longer-folder]
    runs-on: ubuntu-24.04
    # Debian 12's compilers are the ones that firmware/known.json lists.
    container: rust:1.95.0-bookworm
    permissions:
      contents: read
    defaults:
      run:
        shell: bash
        working-directory: ${{ matrix.folder }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          path: ${{ matrix.folder }}
          persist-credentials: false
      - name: Build the archive
        run: |
          git config --global --add safe.directory "$PWD"
          cargo xtask dist ../archive
      - name: Check its version and its firmware
        run: |
          test "$(target/dist/anchorite --version)" = "anchorite ${GITHUB_REF_NAME#v}"
          target/dist/anchorite firmware build --json | grep '"known":true'
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: ${{ matrix.folder }}
          path: archive
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          path: builds
      - uses: sigstore/cosign-installer@faadad0cce49287aee09b3a48701e75088a2c6ad # v4.0.0
        with:
          cosign-release: v3.0.2
      - name: Compare, sign and measure
        env:
          SIGNER: >-
            --identity ${{ github.server_url }}/${{ github.workflow_ref }}
            --issuer https://token.actions.githubusercontent.com
        run: .github/release.sh release builds/*/*.tar.gz
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md release/*
