# A pull request is blamed only for the crashes that the build of its base lacks.
name: Keep a build to compare pull requests with
on:
  push:
    branches: [main]
permissions: read-all
jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: google/clusterfuzzlite/actions/build_fuzzers@v1
        with:
          language: rust
          github-token: ${{ secrets.GITHUB_TOKEN }}
          # That check wants a sanitizer in each target, and a first input within seconds.
          bad-build-check: false
          upload-build: true
