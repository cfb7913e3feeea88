# Uses every part of a job.
name: nächtlich
tenant: acme
key: 2030-01-31
meta: {ticket: 4711}
defaults: {retries: 2, timeout: 1h}
env: {REGION: eu, VERSION: 1.10}

tasks:
  fetch:
    run: |
      ./list-shards.sh \
        > "$LEASEHOLD_OUTPUT"
  変換:
    each: {from: fetch}
    run: [./transform.sh, --level, 9]
    resources: {cpu: 0.5, memory: 4GiB}
  resize:
    each: [small, 2, {width: 1.50}]
    kind: resize
    input: {quality: 0.80, sharpen: true}
    limits: [images]
  report:
    needs: [変換, resize]
    when: always
    exclusive: true
    run: ./report.sh
commit: {run: ./publish.sh}
cleanup: {run: ./roll-back.sh, timeout: 90}
