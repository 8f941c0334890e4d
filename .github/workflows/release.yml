name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  wheel:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10" # The oldest that TVM runs on.
      - run: pip install maturin==1.17.3 ziglang==0.17.1
      # Zig links against glibc 2.28, whichever the runner has.
      - run: maturin build --release --strip --zig --compatibility manylinux_2_28 --out dist
      - run: tests/python/run.sh dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel
      - name: Attach the wheel to a release, if the tag is its version
        run: gh release create "$GITHUB_REF_NAME" "quantfuzz-${GITHUB_REF_NAME#v}"-*.whl --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
