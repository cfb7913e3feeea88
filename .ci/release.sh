# Shared by the scripts that set this checkout against the last release. They run in the checkout's root.

# The commit of the release that must keep working.
release=21372a2086c8190b897d7c05d63f7b1cb967ccb2
target=$(cargo metadata --format-version 1 --no-deps | python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])')
released=$target/released/${release:0:7}

# Puts the release's files in $released/source, once. Exits with 77 if this clone lacks that commit.
unpack_release() {
    [[ -d $released/source ]] && return
    if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
        echo "$0 cannot run: this clone lacks the release, ${release:0:7}. If it is shallow, run \`git fetch --unshallow\`." >&2
        exit 77
    fi
    rm -rf "$released/unpacking"
    mkdir -p "$released/unpacking"
    git archive "$release" | tar -x -C "$released/unpacking"
    # Both trees are built in one folder, to share their dependencies. Cargo tells their own crates apart only if
    # the versions differ.
    sed -i 's/^version = "\(.*\)"$/version = "\1+released"/' "$released/unpacking/Cargo.toml"
    mv "$released/unpacking" "$released/source"
}
