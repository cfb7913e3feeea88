# Sourced by the scripts beside it, with $sdk set to this folder. It makes the virtual environment if that is
# missing or out of date, and puts it first on PATH. PYTHON picks another interpreter, which gets its own.
python=${PYTHON:-python3}
venv=$sdk/../../target/python-$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
wanted=$(echo "$sdk" | cat - "$sdk/requirements-dev.txt" "$sdk/pyproject.toml" | cksum)
if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
    "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-script-location -r "$sdk/requirements-dev.txt"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-warn-script-location --no-build-isolation -e "$sdk"
    echo "$wanted" >"$venv/installed"
fi
PATH=$(cd "$venv/bin" && pwd):$PATH
