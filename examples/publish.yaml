# All or nothing: the tasks fill a staging folder, which commit renames or cleanup removes.
#   leasehold run examples/publish.yaml --env OUT=/tmp/licences
name: publish
env: {FROM: ..}
defaults: {shell: sh -e}

tasks:
  pack:
    each: [LICENSE-APACHE, LICENSE-MIT]
    run: |
      mkdir -p "${OUT:?give a folder with --env OUT=DIR}.staging"
      gzip -c "$FROM/$LEASEHOLD_ITEM" > "$OUT.staging/$LEASEHOLD_ITEM.gz"

  verify:
    needs: pack
    run: gzip -t "$OUT.staging"/*.gz

commit:
  run: |
    if [ -e "$OUT" ]; then echo "$OUT exists already" >&2; exit 1; fi
    mv "$OUT.staging" "$OUT" && echo "published $OUT" > "$LEASEHOLD_OUTPUT"

cleanup:
  run: '[ -z "$OUT" ] || rm -rf "$OUT.staging"'
