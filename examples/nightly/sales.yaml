# A nightly pipeline. Each region is downloaded, cleaned and loaded without waiting for the others.
#
#   leasehold run examples/nightly/sales.yaml                      once, here
#   leasehold run examples/nightly/sales.yaml --param DOWN=apac    one region fails, which is allowed
#   leasehold schedule apply examples/nightly                      every night, on a server
name: sales
schedule: {cron: "30 0 * * *", timezone: Europe/Berlin}
params:
  MODE: full        # with `dry`, nothing is loaded
  DOWN: none        # the regions whose download fails, to try the policies
serial: sales       # two runs never load at the same time
stop_on_failure: true
tasks:
  download:
    each: {matrix: {REGION: [eu, us, apac, latam]}}
    parallel: 2
    may_fail: 1
    run: |
      set -e
      case "$DOWN" in *"$REGION"*) echo "the server of $REGION does not answer" >&2; exit 1;; esac
      echo "downloading $REGION for ${LEASEHOLD_SCHEDULED_DATE:-today}"
      echo "$REGION" | wc -c > "$LEASEHOLD_OUTPUT"
  clean:
    each: {with: download}
    run: echo "cleaning $REGION"
  load:
    each: {with: clean}
    if: test "$MODE" != dry
    run: echo "loading $REGION"
  report:
    needs: download
    run: cat "$LEASEHOLD_INPUT" > "$LEASEHOLD_OUTPUT"
cleanup:
  run: echo "rolling back"
