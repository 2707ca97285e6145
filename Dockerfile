# The builder needs Rust and a C compiler with a static libc, nothing else. One that cross-compiles sets CARGO_BUILD_TARGET.
ARG BUILDER=rust:1.100-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Naming the target keeps these flags away from build scripts and macros. A panic aborts, so nothing unwinds.
# Packed relocations and cold.ld keep pages that the agent does not need out of its resident memory. cold.ld needs
# v0 names and GNU ld. Sorting by name puts similar functions side by side, where they compress better.
RUN target="${CARGO_BUILD_TARGET:-$(rustc --print host-tuple)}" \
 && RUSTFLAGS="-C target-feature=+crt-static -C force-unwind-tables=no -C symbol-mangling-version=v0" \
    cargo rustc --locked --release --package nodetend --bin nodetend --target "$target" \
    -- -C link-arg=-fuse-ld=bfd -C link-arg=-Wl,-z,pack-relative-relocs \
       -C link-arg=-Wl,--sort-section=name -C link-arg=-Wl,-T,/src/agent/cold.ld \
 && cp "target/$target/release/nodetend" /nodetend

FROM scratch
LABEL org.opencontainers.image.title=nodetend org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /nodetend /nodetend
ENTRYPOINT ["/nodetend"]
CMD ["run"]
