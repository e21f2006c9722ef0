#!/usr/bin/env bash
# Makes a virtual environment in folder $2 with the Python $1, unless a usable one is there.
set -euo pipefail
is_recent() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; }

if [ -x "$2/bin/pip" ] && is_recent "$2/bin/python"; then
    exit 0
fi
if ! is_recent "$1"; then
    echo "breakeven needs Python 3.11 or later, which $1 is not. Name another: make setup PYTHON=python3.12" >&2
    exit 1
fi
# venv would keep the links to an older Python.
rm -rf "${2:?}/bin" "${2:?}/lib"
"$1" -m venv "$2"
