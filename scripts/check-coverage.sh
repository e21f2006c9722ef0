#!/usr/bin/env bash
# After `make test`: at least 95% of the lines of each back end's file have run.
set -euo pipefail
python=${1:-python3}
"$python" -m coverage combine --quiet --append --keep 2>/dev/null || true
"$python" -m coverage report
for file in src/breakeven/backends/[!_]*.py; do
    "$python" -m coverage report --include="$file" --fail-under=95 > /dev/null || {
        echo "$file: below 95%" >&2
        exit 1
    }
done
