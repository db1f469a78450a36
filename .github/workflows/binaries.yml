name: Static binaries

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        cpu: [x86_64, aarch64, armv7]
    env:
      CPU: ${{ matrix.cpu }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: cargo xtask cross "$CPU"
      - run: |
          cp target/"$CPU"-unknown-linux-musl*/release/milena .
          tar -czf "milena-$CPU-linux.tar.gz" milena LICENSE-APACHE LICENSE-MIT
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.cpu }}
          path: milena-*.tar.gz
          if-no-files-found: error

  # The release is a draft, so that nothing is public before someone has looked at it.
  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum milena-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." milena-*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
