# Resources keep a worker from taking on too much. A limit holds across all workers.
name: shared-machine
defaults: {files: [texts/, c-program/]}

tasks:
  checksum:
    each: [texts/LICENSE-APACHE, texts/LICENSE-MIT, c-program/job.yaml]
    resources: {cpu: 1, memory: 64MiB}
    run: cksum "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT"

  # These read one disk, so they take turns. `leasehold limit set disk --concurrency 2` lets two overlap.
  measure:
    each: [texts, c-program]
    limits: [disk]
    run: du -sk "$LEASEHOLD_ITEM" > "$LEASEHOLD_OUTPUT"
