name: Prune the fuzzing corpus
on:
  schedule:
    - cron: '17 12 * * 0'
  workflow_dispatch:
permissions: read-all
jobs:
  prune:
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
          mode: prune
          fuzz-seconds: 7200
