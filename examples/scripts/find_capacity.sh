#!/bin/sh
# Prints a capacity at which KEYS can be taken in order, starting from 1 and following tfctl's advice.
# Usage: find_capacity.sh 3,1,2,0
set -u
capacity=1

report=$(tfctl stage --keys "$1" --take in-order --capacity $capacity --json 2>/dev/null)
case $? in
    0) ;;
    5) capacity=$(printf '%s' "$report" | python3 -c 'import json, sys; print(json.load(sys.stdin)["needed_capacity"])') ;;
    *) printf '%s\n' "$report" >&2; exit 1 ;;
esac

tfctl stage --keys "$1" --take in-order --capacity "$capacity" >/dev/null && echo "$capacity"
