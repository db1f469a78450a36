# The milena command, alone in an image. It has Mozilla's root certificates built in.
#
#   docker build --tag milena .
#   docker run --rm milena consume orders -b kafka:9092

# Alpine's Rust targets musl, so its binaries are static.
FROM rust:1-alpine AS build
# Start files for the linker. CC=false makes sure that no C is compiled.
RUN apk add --no-cache musl-dev
ENV CC=false CARGO_PROFILE_RELEASE_STRIP=symbols
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package milena-cli

FROM scratch
COPY --from=build /src/target/release/milena /milena
USER 65534:65534
ENTRYPOINT ["/milena"]
