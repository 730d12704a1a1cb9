#!/bin/sh
# Splits a record file into N .npz files, as N jobs of a scheduler would. --strict stops at a wrong layout.
# Usage: export_shards.sh N FOLDER FILE LAYOUT-FLAGS...
set -eu
shards=$1 folder=$2
shift 2

mkdir -p "$folder"
shard=0
while [ $shard -lt "$shards" ]; do
    report=$(tfctl read-records "$@" --shard "$shard/$shards" --strict --overwrite --json -o "$folder/part-$shard.npz")
    printf '%s' "$report" | python3 -c 'import json, sys; print(json.load(sys.stdin)["records"], "records")'
    shard=$((shard + 1))
done
