#!/usr/bin/env bash
# Installs the peers beside mpidec, and runs the named benchmarks or all. See docs/benchmarks.md.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../launch/setup.sh"
cd "$root"
python -m pip install --quiet disropt==0.1.9
python -m pip install --quiet --no-deps tvopt==0.2.7   # it lists its documentation tools as requirements
exec python -m benchmarks "$@"
