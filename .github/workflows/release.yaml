# A tag publishes the image, the chart and the plugin. docs/releasing.md has the settings.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
defaults:
  run:
    # Naming it turns on pipefail.
    shell: bash
jobs:
  tag:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: .github/release/check-tag
  linux:
    needs: tag
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: docker build --tag "nodetend:${GITHUB_REF_NAME#v}" .
      - name: Try and pack
        run: |
          docker cp "$(docker create "nodetend:${GITHUB_REF_NAME#v}"):/nodetend" .
          .github/release/pack-node "$ARCH" nodetend
          .github/release/pack-plugin linux "$ARCH" nodetend
          docker save "nodetend:${GITHUB_REF_NAME#v}" | gzip >"dist/nodetend-image-$ARCH.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: dist
  macos:
    needs: tag
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: macos-15-intel}
          - {arch: arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install --profile minimal --no-self-update "$rust"
          cargo "+$rust" build --locked --release --package nodetend --bin nodetend
      - name: Try and pack
        run: .github/release/pack-plugin darwin "$ARCH" target/release/nodetend
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-${{ matrix.arch }}
          path: dist
  publish:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: .github/release/pack-chart
      - run: .github/release/write-krew-manifest
      - run: .github/release/write-checksums
      - run: .github/release/log-in
        env:
          GH_TOKEN: ${{ github.token }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      # Each of these names the one before, so nothing that is published points to something missing.
      - run: .github/release/push-image
      - run: .github/release/push-chart
      - run: .github/release/create-release
        env:
          GH_TOKEN: ${{ github.token }}
