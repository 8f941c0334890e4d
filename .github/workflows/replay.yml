name: Replay the corpus
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  replay:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - name: Cache the toolchains
        uses: actions/cache@v4
        with:
          path: ~/.cache/quantfuzz
          key: quantfuzz-${{ runner.os }}-${{ hashFiles('python/pins/*') }}
      - run: cargo run --release --locked -- replay corpus --junit replay.xml
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: replay
          path: replay.xml
