"""A factorial that recurses through an If, in each form that a call can take."""

import pytest
from driving import cli, spawn_json
from google.protobuf import text_format
from oracle import evaluate, save, v1

INT, INTS = "value { type: DT_INT32 }", "value { list { type: DT_INT32 } }"
TYPES = f'attr {{ key: "Tin" {INTS} }} attr {{ key: "Tout" {INTS} }}'
ONE = f"""node_def {{ name: "one" op: "Const" attr {{ key: "dtype" {INT} }}
    attr {{ key: "value" value {{ tensor {{ dtype: DT_INT32 int_val: 1 }} }} }} }}"""


def call(op, argument):
    if op == "factorial":
        return f'op: "{op}" input: "{argument}"'
    return f'op: "{op}" input: "{argument}" {TYPES} attr {{ key: "f" value {{ func {{ name: "factorial" }} }} }}'


def function(name, body, result):
    arguments = 'input_arg { name: "n" type: DT_INT32 } output_arg { name: "r" type: DT_INT32 }'
    return f'function {{ signature {{ name: "{name}" {arguments} }} {body} ret {{ key: "r" value: "{result}" }} }}'


def factorial(op, lowered=False):
    choice = f"""
        node_def {{ name: "any" op: "Cast" input: "n"
            attr {{ key: "SrcT" {INT} }} attr {{ key: "DstT" value {{ type: DT_BOOL }} }} }}
        node_def {{ name: "if" op: "If" input: "any:y:0" input: "n" {TYPES}
            attr {{ key: "Tcond" value {{ type: DT_BOOL }} }}
            attr {{ key: "_lower_using_switch_merge" value {{ b: {lowered} }} }}
            attr {{ key: "then_branch" value {{ func {{ name: "more" }} }} }}
            attr {{ key: "else_branch" value {{ func {{ name: "done" }} }} }} }}"""
    rest = "rest:r:0" if op == "factorial" else "rest:output:0"
    more = f"""{ONE}
        node_def {{ name: "less" op: "Sub" input: "n" input: "one:output:0" attr {{ key: "T" {INT} }} }}
        node_def {{ name: "rest" {call(op, "less:z:0")} }}
        node_def {{ name: "product" op: "Mul" input: "n" input: "{rest}" attr {{ key: "T" {INT} }} }}"""
    text = f"""
        node {{ name: "n" op: "Placeholder" attr {{ key: "dtype" {INT} }}
            attr {{ key: "shape" value {{ shape {{}} }} }} }}
        node {{ name: "y" {call(op, "n")} }}
        library {{ {function("factorial", choice, "if:output:0")} {function("more", more, "product:z:0")}
            {function("done", ONE, "one:output:0")} }}
        versions {{ producer: 1000 }}"""
    return save(text_format.Parse(text, v1.GraphDef()))


@pytest.mark.parametrize(("op", "lowered"), [("PartitionedCall", False), ("factorial", True)])
def test_recursion_that_would_crash_or_hang_is_refused(op, lowered):
    graph = factorial(op, lowered)
    assert spawn_json("run", graph, "--feed", "n=5", "--timeout", 30, status=3).codes == ["too-large"]
    for command in (["run", graph, "--profile"], ["diff", graph, graph, "--run"]):
        assert cli(*command, "--feed", "n=5", status=3).codes == ["too-large"]
    assert cli("inspect", graph)["imports"]


def test_recursion_that_runs_still_does_when_profiled_or_frozen():
    graph = factorial("factorial")
    report = spawn_json("run", graph, "--feed", "n=5", "--profile", "--timeout", 30)
    assert report["outputs"][0]["values"] == [120]
    cli("convert", graph, "--freeze", "-o", "frozen.pb")
    assert evaluate("frozen.pb", "y:0", {"n:0": 5}) == 120
