# Resources keep a worker from taking on too much. A limit holds across all workers.
name: shared-machine

tasks:
  checksum:
    each: [../LICENSE-APACHE, ../LICENSE-MIT, ../Cargo.toml]
    resources: {cpu: 1, memory: 64MiB}
    run: cksum "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT"

  # These read one disk, so they take turns. `leasehold limit set disk --concurrency 2` lets two overlap.
  measure:
    each: [../crates, ../docs]
    limits: [disk]
    run: du -sk "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT"
