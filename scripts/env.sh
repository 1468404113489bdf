# shellcheck shell=bash
# Sourced by the other scripts: where the checkout and its installed tools are.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/blockfuse
venv=$cache/venv
export PYTHONPATH=$root/scripts:$root/examples${PYTHONPATH:+:$PYTHONPATH}

# The project's own environment, unless the user names an interpreter or none has been set up.
find_python() {
  if [ -n "${BLOCKFUSE_PYTHON:-}" ]; then
    echo "$BLOCKFUSE_PYTHON"
  elif [ -x "$venv/bin/python" ]; then
    echo "$venv/bin/python"
  else
    echo python3
  fi
}

# Installs the given groups of requirements and builds, unless $BLOCKFUSE names a build to use.
prepare() {
  "$root/scripts/setup" "$@"
  [ -n "${BLOCKFUSE:-}" ] || "$root/scripts/build" >&2
}
