#!/bin/sh
# A gate for CI: does GRAPH import, with this input and this output, and without Python ops?
# Usage: check_graph.sh GRAPH INPUT OUTPUT
graph=$1 input=$2 output=$3

tfctl import "$graph" --prefix model --input-map "$input=input" --return-tensor "$output" >/dev/null &&
    tfctl inspect "$graph" --deny-op PyFunc,PyFuncStateless,EagerPyFunc >/dev/null
status=$?

case $status in
    0) echo "ready to deploy" ;;
    1) echo "not the model that we expect" ;;
    3) echo "not a readable graph" ;;
    *) echo "tfctl could not tell (exit $status)" ;;
esac
exit $status
