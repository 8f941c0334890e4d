name: Fuzz in batch
on:
  schedule:
    - cron: '17 2 * * *'
  workflow_dispatch:
permissions: read-all
jobs:
  batch:
    runs-on: ubuntu-latest
    steps:
      - uses: google/clusterfuzzlite/actions/build_fuzzers@v1
        env:
          CFL_EXTRA_RELAY: 1
        with:
          language: rust
          github-token: ${{ secrets.GITHUB_TOKEN }}
          # That check wants a sanitizer in each target, and a first input within seconds.
          bad-build-check: false
      - uses: google/clusterfuzzlite/actions/run_fuzzers@v1
        with:
          github-token: ${{ secrets.GITHUB_TOKEN }}
          mode: batch
          fuzz-seconds: 10800
          # A target aborts only on a bug that it has seen, so a slow reproduction must not drop it.
          report-unreproducible-crashes: true
