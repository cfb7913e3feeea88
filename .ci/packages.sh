# Sourced by the scripts that need programs of the system. `need PACKAGE TEST...` notes a Debian package unless the
# test passes, and `install_missing` installs those that are noted.
missing=()

need() {
    PATH="$PATH:/usr/sbin" "${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

need_for_sdks() {
    need openssl command -v openssl
    need binutils command -v strip
    need python3-venv python3 -c 'import ensurepip'
    need npm command -v npm
}

install_missing() {
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install what Debian calls ${missing[*]}, and run this again." >&2
        return 1
    fi
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -q
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy "${missing[@]}"
    # Its package starts a web server on port 80. The tests start their own, on loopback.
    if [[ " ${missing[*]} " == *" nginx "* && -d /run/systemd/system ]]; then
        "${as_root[@]}" systemctl disable --now nginx
    fi
}
