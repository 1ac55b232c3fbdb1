#!/usr/bin/env bash
# Installs what `make up` (run) or `make test` (test) lacks. With nothing lacking it takes a moment and prints nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

purpose=${1:?usage: scripts/setup.sh run|test}
tools=$PWD/.tools
mkdir -p "$tools/bin"
export PATH=$PATH:$tools/bin PIP_DISABLE_PIP_VERSION_CHECK=1

say() { echo "setup: $*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { echo "$output" | tail -n 30 >&2; return 1; }
}

from_debian() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$1" != - ] && has apt-get || return 1
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    has "${as_root[0]}" || return 1
    say "installing $1 with apt"
    if [ -z "${apt_updated:-}" ]; then quietly "${as_root[@]}" apt-get update || true; fi
    apt_updated=yes
    quietly "${as_root[@]}" apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$1"
}

from_homebrew() {
    [ "$2" != - ] && has brew || return 1
    say "installing $2 with Homebrew"
    quietly brew install "$2" || return 1
    link "$(brew --prefix "$2" 2>/dev/null)/bin/$1"
}

from_conda() {
    local conda
    [ "$2" != - ] && conda=$(command -v micromamba mamba conda | head -n 1; :) && [ -n "$conda" ] || return 1
    say "installing $2 from conda-forge into .tools/conda/$1"
    rm -rf "$tools/conda/$1"
    quietly "$conda" create --yes --prefix "$tools/conda/$1" --override-channels --channel conda-forge "$2" || return 1
    link "$tools/conda/$1/bin/$1"
}

link() { [ ! -x "$1" ] || ln -sf "$1" "$tools/bin/"; }

# provide PROGRAM DEBIAN HOMEBREW CONDA: takes the first source that works, and asks for sudo last. A dash is none.
provide() {
    if [ "$(id -u)" = 0 ]; then
        from_debian "$2" || from_conda "$1" "$4"
    else
        from_conda "$1" "$4" || from_homebrew "$1" "$3" || from_debian "$2"
    fi
}

need() { has "$1" || provide "$@" || fail "$1 is missing and could not be installed. Install it, then run this again."; }

# Prints the first Python that is new enough and can make a virtual environment.
find_python() {
    local name
    for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            command -v "$name"
            return
        fi
    done
    return 1
}

find_node() {
    local path
    for path in "$tools/node/bin/node" "$tools/bin/node" "$(command -v node)"; do
        if "$path" -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null; then
            "$path" -p process.execPath
            return
        fi
    done
    return 1
}

has_postgres() {
    has postgres || [ -n "$(compgen -G '/usr/lib/postgresql/*/bin/postgres'; compgen -G '/usr/pgsql-*/bin/postgres')" ]
}

# once STAMP INPUTS COMMAND...: runs the command unless it has already succeeded here with the same input files.
once() {
    local stamp=$1 sum
    sum="$(cat $2 | cksum) $PWD"
    shift 2
    [ "$(cat "$stamp" 2>/dev/null)" != "$sum" ] || return 0
    "$@"
    echo "$sum" >"$stamp"
}

# environment FOLDER PIP-ARGUMENTS...
environment() {
    local folder=$1
    shift
    say "installing Python packages into $folder"
    "$folder/bin/pip" --version >/dev/null 2>&1 || quietly "$python" -m venv --clear "$folder"
    quietly "$folder/bin/pip" install "$@"
}

node_packages() {
    say "installing Node packages into .tools/npm"
    mkdir -p .tools/npm
    cp scripts/tools/package.json .tools/npm/
    PATH=$(dirname "$node"):$PATH quietly npm install --prefix .tools/npm --no-package-lock --ignore-scripts --no-audit
}

if ! python=$(find_python); then
    from_conda python3.13 python=3.13 || from_homebrew python3.13 python@3.13 || from_debian python3-venv || true
    python=$(find_python) || fail "Python 3.11 or later is needed, with its venv module. PYTHON can name one."
fi

# These take longest, and need nothing but Python, so they run beside the rest.
jobs=()
if [ "$purpose" = test ]; then
    once .venv/.test "pyproject.toml constraints.txt" environment .venv -c constraints.txt -e '.[dev]' &
    jobs+=($!)
    for name in servers lark; do
        once ".tools/$name/.stamp" "scripts/tools/$name.txt" \
            environment ".tools/$name" -r "scripts/tools/$name.txt" &
        jobs+=($!)
    done
else
    once .venv/.run "pyproject.toml constraints.txt" environment .venv -c constraints.txt -e . &
    jobs+=($!)
fi
trap wait EXIT

has_postgres || need postgres postgresql postgresql@17 postgresql=17
if [ "$(uname)" = Linux ] && ! has bwrap; then
    provide bwrap bubblewrap bubblewrap bubblewrap || say "bubblewrap could not be installed, so Landlock must serve."
fi

if [ "$purpose" = test ]; then
    need git git git git
    need redis-server redis-server redis redis-server
    need chromium chromium chromium -
    has caddy || from_conda caddy caddy || need caddy caddy caddy - # Debian's package starts a server on port 80.
    if [ "$(uname)" = Linux ]; then
        need systemd-analyze systemd - -
        need dbus-daemon dbus-daemon - dbus
        need gnome-keyring-daemon gnome-keyring - -
    fi
    if ! node=$(find_node); then
        from_conda node nodejs=22 || from_homebrew node node@22 || true
        node=$(find_node) || fail "The tests need Node 22 or later. Install it, or micromamba, which can fetch it."
    fi
    mkdir -p .tools/node/bin
    [ "$node" -ef .tools/node/bin/node ] || ln -sf "$node" .tools/node/bin/node
    once .tools/npm/.stamp scripts/tools/package.json node_packages
fi

for job in "${jobs[@]}"; do wait "$job"; done

# pip compiles no editable package, so under PYTHONDONTWRITEBYTECODE each of the tests' processes would do it again.
[ "$purpose" != test ] || .venv/bin/python -m compileall -q src protocol capabilities daemon

# The hub looks beside its own command, so it finds this with no change to PATH.
[ ! -x "$tools/bin/postgres" ] || ln -sf "$tools/bin/postgres" .venv/bin/
