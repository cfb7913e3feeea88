# Untested. From the repository's root: docker build -f deploy/Dockerfile -t leasehold .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p leasehold

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --home-dir /var/lib/leasehold leasehold
COPY --from=build /source/target/release/leasehold /usr/local/bin/
USER leasehold
WORKDIR /var/lib/leasehold
EXPOSE 7411
ENTRYPOINT ["tini", "--", "leasehold"]
