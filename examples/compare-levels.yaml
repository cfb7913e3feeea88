# A task for each item of a list: how small does each level of gzip make a file?
name: compare-levels
env: {FILE: texts/LICENSE-APACHE}
defaults: {files: texts/, timeout: 1m, shell: bash -euo pipefail}

tasks:
  compress:
    each: [1, 3, 6, 9]
    run: |
      size=$(gzip "-$LEASEHOLD_ITEM" < "$FILE" | wc -c)
      echo "level $LEASEHOLD_ITEM: $((size)) bytes" > "$LEASEHOLD_OUTPUT"

  table:
    needs: compress
    run: |
      grep -oE 'level [0-9]: [0-9]+ bytes' "$LEASEHOLD_INPUT" > "$LEASEHOLD_OUTPUT"
