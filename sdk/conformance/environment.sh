# Sourced by the scripts beside it, with $here set to this folder. It has each SDK install and build itself.
sdk=$(cd "$here/../python" && pwd)
. "$sdk/environment.sh"
"$here/../typescript/scripts/prepare"
