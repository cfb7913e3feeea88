# Finds the most common words of a text: split it, count the parts in parallel, merge the counts.
#   leasehold run examples/word-count.yaml
#   leasehold run examples/word-count.yaml --env TEXT=texts/LICENSE-MIT
name: word-count
env:
  TEXT: texts/LICENSE-APACHE
  PARTS: 4
  LC_ALL: C
defaults: {files: texts/}

tasks:
  # Its output is a JSON list of line ranges, like ["1,51", "52,102"].
  split:
    run: |
      awk -v parts="$PARTS" 'END {
        size = int(NR / parts) + 1
        printf "["
        for (i = 0; i < parts; i++) printf "%s\"%d,%d\"", (i ? "," : ""), i * size + 1, (i + 1) * size
        print "]"
      }' "$TEXT" > "$LEASEHOLD_OUTPUT"

  # One task for each range. Its output is like "a=3 the=7".
  count:
    needs: split
    each: {from: split}
    run: |
      sed -n "${LEASEHOLD_ITEM}p" "$TEXT" | tr -cs 'A-Za-z' '\n' | tr 'A-Z' 'a-z' | grep . |
        sort | uniq -c | awk '{ printf "%s=%d ", $2, $1 }' > "$LEASEHOLD_OUTPUT"

  # The outputs of all the counts are in its input file.
  merge:
    needs: count
    run: |
      grep -oE '[a-z]+=[0-9]+' "$LEASEHOLD_INPUT" |
        awk -F= '{ sum[$1] += $2 } END { for (word in sum) print sum[word], word }' |
        sort -k1,1nr -k2 | head -5 > "$LEASEHOLD_OUTPUT"
