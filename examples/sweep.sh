#!/bin/sh
# A sweep: how small each level of gzip makes a file. It ends with a table of the levels and their sizes.
#
#   examples/sweep.sh LICENSE-APACHE
#   leasehold show JOB --csv > sizes.csv
set -eu
seq 1 9 | leasehold run --each - --parallel 4 --files "$1" --env "FILE=$1" \
  --run 'gzip "-$LEASEHOLD_ITEM" < "$FILE" | wc -c > "$LEASEHOLD_OUTPUT"'
