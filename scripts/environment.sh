# Sourced by the other scripts. It moves to the checkout's root and defines `use_environment`.
#
# To try another interpreter and leave .venv alone, name it and a folder for its environment:
#
#     PYTHON=python3.14 PYTHON_VENV=/tmp/venv-3.14 scripts/demo
venv=${PYTHON_VENV:+$(realpath -ms "$PYTHON_VENV")}
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
venv=${venv:-$PWD/.venv}

find_python() {
    for candidate in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Python 3.11 or later is needed. Set PYTHON to its path." >&2
    return 1
}

# use_environment [EXTRA...]: install the checkout, unless that is up to date, and put it on PATH.
use_environment() {
    local extras stamp wanted python
    extras=$(IFS=,; echo "$*")
    stamp="$venv/installed-${extras:-plain}"
    # The install is editable, so an environment serves one checkout at a time.
    wanted=$(pwd -P; cat setup.cfg)
    if [ ! -x "$venv/bin/pip" ]; then
        python=$(find_python)
        "$python" -m venv "$venv"
    fi
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $venv ..." >&2
        rm -f "$venv"/installed-*
        "$venv/bin/pip" install --quiet --editable ".${extras:+[$extras]}"
        echo "$wanted" | tee "$venv/installed-plain" >"$stamp"
    fi
    PATH="$venv/bin:$PATH"
}
