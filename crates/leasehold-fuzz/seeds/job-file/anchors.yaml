name: nightly
params: {day: today, size: 3}
serial: etl
overlap: replace
env: {A: "1"}
schedule: {cron: "0 3 * * *", timezone: UTC}
defaults: &base {retries: 2, timeout: 1h, labels: {os: linux}}
tasks:
  list:
    <<: *base
    run: [ls, -l]
    resources: {cpu: 0.5, memory: 1GiB}
  part:
    each: {from: list}
    parallel: 2
    may_fail: 10%
    kind: work
    input: {a: [1, 2.5e3, null, "\u00e9"]}
  grid:
    each: {matrix: {X: [1, 2], Y: [a, b]}}
    run: |
      echo "$X"
    keep: out/
    cache: true
  ask: {needs: [part, grid], when: always, receive: go}
commit: {run: "true"}
cleanup: {run: 'true'}
