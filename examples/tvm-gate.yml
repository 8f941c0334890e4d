# A workflow for a fork of TVM. It fails a pull request that brings a bug, and no other.
# Copy it to .github/workflows/, and set the repository's variable QUANTFUZZ_GIT to where quantfuzz is cloned from.
name: quantfuzz
on:
  pull_request:
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      # The head is the pull request merged into the branch, so its first parent is the base.
      - uses: actions/checkout@v5
        with: {path: head, submodules: recursive, fetch-depth: 2}
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/quantfuzz
            ~/.cache/ccache
          key: quantfuzz-${{ github.sha }}
          restore-keys: quantfuzz-
      - name: Install quantfuzz
        env:
          QUANTFUZZ_GIT: ${{ vars.QUANTFUZZ_GIT }}
        run: |
          sudo apt-get update && sudo apt-get install -y llvm-dev ninja-build ccache
          cargo install --locked --git "$QUANTFUZZ_GIT" quantfuzz
          echo "PYTHON=$(quantfuzz setup relax --json | jq -r .toolchains.relax.python)" >> "$GITHUB_ENV"
      - name: Build both TVMs
        run: |
          build() {
            cmake -S "$1" -B "$1/build" -G Ninja -DUSE_LLVM=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
            cmake --build "$1/build"
            # Each checkout needs the tvm-ffi that it pins.
            "$(dirname "$PYTHON")/uv" pip install --python "$PYTHON" --no-deps --reinstall --target "$1/python" "$1/3rdparty/tvm-ffi"
          }
          build head
          cp -a head base
          git -C base checkout --recurse-submodules HEAD^
          # With the same libraries on both sides, quantfuzz can aim at the Python that changed.
          if ! git -C head diff --quiet HEAD^ -- . ':!python' ':!tests' ':!docs'; then
            rm -r base/build
            build base
          fi
      - run: quantfuzz fuzz --tvm-path head/python --base base/python --time 5m --out gate
      - if: ${{ !cancelled() }}
        run: cat gate/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with: {name: quantfuzz, path: gate}
