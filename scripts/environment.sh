# Sourced by the other scripts. It moves to the checkout's root and defines `use_environment`.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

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

# use_environment [EXTRA...]: install the checkout into .venv, unless that is up to date.
use_environment() {
    local extras stamp python
    extras=$(IFS=,; echo "$*")
    stamp=".venv/installed-${extras:-plain}"
    if [ ! -x .venv/bin/pip ]; then
        python=$(find_python)
        "$python" -m venv .venv
    fi
    if ! cmp -s setup.cfg "$stamp"; then
        echo "Installing into .venv ..." >&2
        .venv/bin/pip install --quiet --editable ".${extras:+[$extras]}"
        cp setup.cfg .venv/installed-plain
        cp setup.cfg "$stamp"
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
