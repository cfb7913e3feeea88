# All or nothing: only if every task has succeeded does commit put their files in place, by a rename on its worker.
#   leasehold run examples/publish.yaml --env OUT=/tmp/licences
name: publish
defaults: {shell: sh -e}

tasks:
  pack:
    each: [LICENSE-APACHE, LICENSE-MIT]
    files: texts/
    run: mkdir packed && gzip -c "texts/$LEASEHOLD_ITEM" > "packed/$LEASEHOLD_ITEM.gz"
    keep: packed/

  verify:
    needs: pack
    run: gzip -t packed/*.gz
    keep: packed/

commit:
  run: |
    cp -R packed "${OUT:?give a folder by its full path, with --env OUT=DIR}.staging"
    if [ -e "$OUT" ]; then echo "$OUT exists already" >&2; exit 1; fi
    mv "$OUT.staging" "$OUT" && echo "published $OUT" > "$LEASEHOLD_OUTPUT"

cleanup:
  run: '[ -z "$OUT" ] || rm -rf "$OUT.staging"'
