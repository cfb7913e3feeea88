# Independent checks of a file, and a report that is written whether or not they pass.
#   leasehold run examples/checks.yaml --env WIDTH=40      makes one of them fail
name: checks
env: {FILE: texts/LICENSE-MIT, WIDTH: 100}
defaults: {files: texts/LICENSE-MIT}

tasks:
  no-tabs:
    run: |
      awk '/\t/ { print "line " NR " has a tab"; bad = 1 } END { exit bad }' "$FILE"

  short-lines:
    run: |
      awk -v most="$WIDTH" 'length > most { print "line " NR " is too long"; bad = 1 } END { exit bad }' "$FILE"

  report:
    needs: [no-tabs, short-lines]
    when: always
    run: |
      set -e
      passed=$(grep -o '"succeeded"' "$LEASEHOLD_INPUT" | wc -l)
      echo "$((passed)) of 2 checks passed" | tee "$LEASEHOLD_OUTPUT"
