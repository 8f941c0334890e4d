FROM gcr.io/oss-fuzz-base/base-builder-rust
# The image's nightly may be older than this crate needs. The targets need no sanitizer, so stable serves.
RUN rustup toolchain install stable --profile minimal
ENV RUSTUP_TOOLCHAIN=stable
COPY . $SRC/quantfuzz
COPY .clusterfuzzlite/build.sh $SRC/
WORKDIR $SRC/quantfuzz
