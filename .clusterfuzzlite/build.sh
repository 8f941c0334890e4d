#!/bin/bash -eu
# Puts the targets in $OUT with all that they need, since nothing else reaches the machine that runs them.

# The code under test is TVM, in another process, so a sanitizer would see none of it.
unset RUSTFLAGS CFLAGS CXXFLAGS CC CXX
cargo fuzz build --sanitizer none --codegen-units 16
binaries=${CARGO_TARGET_DIR:-target}/$(rustc --print host-tuple)/release

# A pull request holds three copies of $OUT on a disk of 14 GB, so Relay comes only where a workflow asks for it.
relay=${CFL_EXTRA_RELAY:+relay}

for target in $(cargo fuzz list); do
    [[ $target == *_relay && ! $relay ]] && continue
    cp "$binaries/$target" "$OUT/"
    cp .clusterfuzzlite/targets.options "$OUT/$target.options"
    python3 -m zipfile --create "$OUT/${target}_seed_corpus.zip" fuzz/corpus/"$target"/seed-*
done

QUANTFUZZ_CACHE=$OUT/toolchains cargo run --locked -- setup relax $relay
# The targets may be run by another user.
chmod -R a+rX "$OUT"
