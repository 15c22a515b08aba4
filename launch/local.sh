#!/usr/bin/env bash
# Sets everything up on first use, and then runs `mpidec ARGS`. With no ARGS: a short demo of both schemes.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

if (($#)); then exec python -P -m mpidec "$@"; fi

mkdir -p results
demo=$(mktemp -d results/demo-XXXX)
problem=(--problem logistic:l2=1e-2 --data synthetic:rows=2000,features=1000)
echo "== NIDS: 4 agents on a ring, one on each rank"
python -P -m mpidec run -n 4 --algorithm nids --graph ring "${problem[@]}" --out "$demo/nids.h5"
echo
echo "== DORE: a master and 4 workers, with ternary messages both ways"
python -P -m mpidec run -n 5 --algorithm dore "${problem[@]}" --out "$demo/dore.h5"
echo
echo "Next: $0 plot $demo/*.h5"
