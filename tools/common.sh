# shellcheck shell=bash
# What the shell programs in this folder share: finding programs, and the cached packages.

tools=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
drivers=$tools/checks/drivers
cache=${XDG_CACHE_HOME:-$HOME/.cache}/weirlog

fail() {
  echo "tools/${0##*/}: $*" >&2
  exit 2
}

# Prints the comment that opens the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# require PROGRAM:DEBIAN_PACKAGE... names everything that is missing at once.
require() {
  local entry programs=() packages=()
  for entry in "$@"; do
    if ! command -v "${entry%%:*}" >/dev/null; then
      programs+=("${entry%%:*}")
      packages+=("${entry#*:}")
    fi
  done
  ((${#programs[@]} == 0)) ||
    fail "not on PATH: ${programs[*]}. On Debian or Ubuntu: apt-get install ${packages[*]}"
}

# once DIRECTORY COMMAND... fills a cache directory unless an earlier run finished doing so.
once() {
  local directory=$1
  shift
  [[ ! -e $directory/complete ]] || return 0
  mkdir -p "$cache"
  (
    flock 9
    [[ ! -e $directory/complete ]] || exit 0
    rm -rf "$directory"
    mkdir "$directory"
    "$@" >&2
    touch "$directory/complete"
  ) 9>"$directory.lock"
}

# Puts the pinned virtualenv first on PATH. It is named for its contents, so it is never stale.
use_virtualenv() {
  require python3:python3-venv
  python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail "needs Python 3.11 or newer, and python3 is $(python3 --version)"
  local digest
  digest=$({ python3 --version && cat "$tools/requirements.txt"; } | sha256sum)
  local virtualenv=$cache/venv-${digest:0:12}
  once "$virtualenv" make_virtualenv "$virtualenv"
  PATH=$virtualenv/bin:$PATH
}

make_virtualenv() {
  echo "Making a virtualenv in $1"
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --requirement "$tools/requirements.txt"
}

# Links the locked npm packages into the Node driver's folder. They too are named for their contents.
use_node_modules() {
  require node:nodejs npm:npm
  local digest
  digest=$(sha256sum <"$drivers/node/package-lock.json")
  local modules=$cache/node-${digest:0:12}
  once "$modules" install_node_modules "$modules"
  ln -sfT "$modules/node_modules" "$drivers/node/node_modules" ||
    fail "remove $drivers/node/node_modules, which must be a link into the cache"
}

install_node_modules() {
  echo "Installing npm packages in $1"
  cp "$drivers"/node/{package.json,package-lock.json,.npmrc} "$1"
  (cd "$1" && npm ci --include=dev --no-audit --no-fund --loglevel=error)
}
