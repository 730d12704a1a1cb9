"""Runs each command on inputs of size n and 10n, and prints a Markdown table of how its CPU time grows.

Every run is a fork of this process, which has loaded TensorFlow's library and tfctl, so loading them is not counted
(except for the allocator's commands, which must start cold). What is left of start-up is measured on a tiny input and
taken off. Linear growth is a ratio of about 10, or less.
"""

import argparse
import gc
import json
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from tfctl import cli
from tfctl.checkpoints import slices
from tfctl.files import tfrecord
from tfctl.process.warm import loading
from tfctl.runtime import protos
from tfctl.runtime.builder import Builder, Dims, Type, Types
from tfctl.runtime.graph import Graph
from tfctl.runtime.session import Session

FLOAT = Type("float32")
TINY = 2
SHORT_ROUNDS = 3
#: Work shorter than this is mostly noise, and a ratio is not taken from less.
LEAST_SECONDS = 0.05


# Inputs. Each function writes into the current folder, and may return more arguments for the command.


def start():
    builder = Builder()
    return builder, builder.placeholder("x", "float32", [2])


def save(builder, last=None):
    if last:
        builder.add("Identity", "y", [last], T=FLOAT)
    Path("g.pb").write_bytes(builder.graph_def.SerializeToString())


def add_chain(builder, last, n):
    for i in range(n):
        last = builder.add("Tanh", f"layer{i // 10}/tanh{i}", [last], T=FLOAT)
    return last


def chain(n):
    builder, x = start()
    save(builder, add_chain(builder, x, n))


def wide(n):
    """The node with many inputs comes before them in the file."""
    builder, x = start()
    total = builder.add("AddN", "sum", [f"term{i}" for i in range(n)], T=FLOAT, N=n)
    for i in range(n):
        x = builder.add("Tanh", f"term{i}", [x], T=FLOAT)
    save(builder, total)


def fan(n):
    """The inputs of the node are all alike, so TensorFlow's optimiser merges them."""
    builder, x = start()
    terms = [builder.add("Tanh", f"term{i}", [x], T=FLOAT) for i in range(n)]
    save(builder, builder.add("AddN", "sum", terms, T=FLOAT, N=n))


def unknown_ops(n):
    builder, last = start()
    for i in range(n):
        last = builder.add(f"CustomOperation{i}", f"custom{i}", [last])
    save(builder, last)


def wrong_names(n):
    chain(100 * n)
    return " ".join(f"-t layer{i}/tahn{i}" for i in range(n))


def scaling(factor):
    body = Builder()
    body.constant(factor, "float32", name="factor")
    body.add("Mul", "scaled", ["x", "factor:output:0"], T=FLOAT)
    body.add("Tanh", "tanh", ["scaled:z:0"], T=FLOAT)
    return body


def add_function(builder, name, body, result):
    signature = {"name": name, "input_arg": [{"name": "x", "type": 1}], "output_arg": [{"name": "y", "type": 1}]}
    return builder.graph_def.library.function.add(signature=signature, node_def=body.graph_def.node, ret={"y": result})


def add_call(builder, name, argument, function):
    builder.add("PartitionedCall", name, [argument], Tin=Types(["float32"]), Tout=Types(["float32"]))
    builder.graph_def.node[-1].attr["f"].func.name = function
    return name


def calls(n, functions=1):
    """One function holds all the calls, as in a SavedModel."""
    (builder, x), body, last = start(), Builder(), "x"
    for i in range(functions):
        add_function(builder, f"f{i}", scaling(1 + i / n), "tanh:y:0")
    for i in range(n):
        last = add_call(body, f"call{i}", last, f"f{i % functions}") + ":output:0"
    add_function(builder, "model", body, last)
    save(builder, add_call(builder, "call", x, "model"))


def functions(n):
    calls(n, functions=n)


def kept_functions(n):
    builder, last = start()
    for i in range(n):
        add_function(builder, f"f{i}", scaling(1 + i / n), "tanh:y:0").attr["_noinline"].b = True
        last = add_call(builder, f"call{i}", last, f"f{i}")
    save(builder, last)


def write_checkpoint(names, specs, values):
    builder = Builder()
    inputs = [builder.constant(np.array(text, bytes), "string", name="text") for text in ("model", names, specs)]
    feeds = {builder.placeholder("value", "float32", None): value for value in values}
    builder.add("SaveV2", "save", [*inputs, *feeds], dtypes=Types(["float32"] * len(values)))
    with Session(Graph(builder.graph_def)) as session:
        session.run([], feeds, ["save"])


def tensors(n):
    write_checkpoint([f"layer{i}/w" for i in range(n)], [""] * n, np.ones((n, 2), np.float32))


def sliced(n):
    shape = (4 * n, 8)
    specs = [slices.shape_and_slice(shape, box) for box in slices.split(shape, n, 0)]
    write_checkpoint(["emb"] * n, specs, np.ones((n, 4, 8), np.float32))


def resliced(n):
    sliced(n)
    return f"--repartition emb={n + 1}"


def parts_of_40mb(n):
    write_checkpoint(["emb"], [""], [np.ones((10_000, 1000), np.float32)])
    return f"--repartition emb={n}"


def variables(n):
    tensors(n)
    builder, last = start()
    for i in range(n):
        name = f"layer{i}/w"
        handle = builder.add("VarHandleOp", name, dtype=FLOAT, shape=Dims([2]), shared_name=name)
        weights = builder.add("ReadVariableOp", f"layer{i}/read", [handle], dtype=FLOAT)
        last = builder.add("Mul", f"layer{i}/mul", [last, weights], T=FLOAT)
    save(builder, last)


def outputs(n):
    builder, last = start()
    for i in range(n):
        last = builder.add("Tanh", f"tanh{i}", [last], T=FLOAT)
        builder.add("Neg", f"y{i}", [last], T=FLOAT)
    save(builder)
    return builder


def signatures(n):
    model = protos.SavedModel(saved_model_schema_version=1)
    meta = model.meta_graphs.add(meta_info_def={"tags": ["serve"]}, graph_def=outputs(n).graph_def)
    for i in range(n):
        signature = meta.signature_def[f"signature{i}" if i else "serving_default"]
        signature.inputs["x"].name, signature.outputs["y"].name = "x:0", f"y{i}:0"
        signature.inputs["x"].dtype = signature.outputs["y"].dtype = 1
    Path("saved_model.pb").write_bytes(model.SerializeToString())


def feeds(n, flag="--feed x{i}=[1,2]"):
    builder, last = Builder(), None
    for i in range(n):
        x = builder.placeholder(f"x{i}", "float32", [2])
        last = builder.add("Sub", f"sub{i}", [last or x, x], T=FLOAT)
    save(builder, last)
    return " ".join(flag.format(i=i) for i in range(n))


def queues(n):
    builder, types = Builder(), Types(["float32"])
    value, takes = builder.constant(1, "float32", name="value"), []
    for i in range(n):
        queue = builder.add("FIFOQueueV2", f"queue{i}", component_types=types, capacity=2)
        put = builder.add("QueueEnqueueV2", f"put{i}", [queue, value], Tcomponents=types)
        takes.append(builder.add("QueueDequeueV2", f"take{i}", [queue, f"^{put}"], component_types=types))
    save(builder, builder.add("AddN", "sum", takes, T=FLOAT, N=n))


def files(n):
    for i in range(n):
        Path(f"{i}.bin").write_bytes(bytes(64))
    return " ".join(f"{i}.bin" for i in range(n))


def fields(n):
    Path("data.bin").write_bytes(bytes(10 * n))
    return " ".join(f"--field f{i}:uint8" for i in range(n))


def items(n):
    return f"--items {n}"


def script(n):
    Path("steps.txt").write_text("".join(f"put {i} 1\npop\n" for i in range(n // 2)))


def allocations(n):
    events = [{"event": kind, "id": i, "bytes": 256 + i} for kind in ("allocate", "release") for i in range(n)]
    Path("log.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


def example(**features):
    record = protos.Example()
    for name, value in features.items():
        record.features.feature[name].int64_list.value.append(value)
    return tfrecord.frame(record.SerializeToString())


def damaged(n):
    sound = example(x=1)
    Path("data.tfrecord").write_bytes((sound * 5 + sound[:-1] + bytes([sound[-1] ^ 1])) * n + sound)


def sparse(n):
    """Each of 10n records has five of n features."""
    records = (example(**{f"f{(7 * i + k) % n}": i for k in range(5)}) for i in range(10 * n))
    Path("data.tfrecord").write_bytes(b"".join(records))


def table(n):
    Path("data.csv").write_text("a,b,label\n" + "".join(f"{i},{i % 7},{i % 2}\n" for i in range(n)))


def scored_table(n):
    table(n)
    builder = Builder()
    save(builder, builder.placeholder("x", "float32", [None, 2]))


def pictures(n):
    for i in range(n):
        Path(f"photos/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (i % 256, i // 256, 0)).save(f"photos/{i % 2}/{i}.png")


def models(n):
    chain(20)
    for i in range(n):
        shutil.copy("g.pb", f"g{i}.pb")


#: (the command, what n counts, n, what makes the input, the exit code).
CASES = [
    ("checkpoint model --repartition emb=2 -o new", "slices", 400, sliced, 0),
    ("checkpoint model -o new", "slices, repartitioned into as many", 400, resliced, 0),
    ("checkpoint model -o new", "parts of a 40 MB tensor", 10, parts_of_40mb, 0),
    ("checkpoint model --verify", "slices", 200, sliced, 0),
    ("checkpoint model --rename emb=table -o new", "slices", 400, sliced, 0),
    ("checkpoint model --verify", "tensors", 500, tensors, 0),
    ("checkpoint model --drop layer1/* --rename layer=l -o new", "tensors", 500, tensors, 0),
    ("inspect g.pb", "inputs of a node", 2000, wide, 0),
    ("inspect g.pb --nodes", "nodes", 2000, chain, 0),
    ("inspect g.pb --layers", "variables", 200, variables, 0),
    ("inspect g.pb --layers", "functions", 100, functions, 0),
    ("inspect g.pb --plot g.svg", "nodes", 500, chain, 0),
    ("inspect g.pb --layers", "outputs", 300, outputs, 0),
    ("inspect .", "signatures", 100, signatures, 0),
    ("inspect g.pb", "queues", 100, queues, 0),
    ("import g.pb", "unknown ops", 40, unknown_ops, 1),
    ("import g.pb", "wrong names, each among 100 nodes", 20, wrong_names, 1),
    ("import g.pb --into g.pb --prefix b -m x=y -o new.pb", "nodes", 2000, chain, 0),
    ("import g.pb --freeze --checkpoint model -t y -o new.pb", "variables", 200, variables, 0),
    ("import g.pb", "mapped inputs", 200, partial(feeds, flag="-m x{i}=new{i}"), 0),
    ("convert g.pb --freeze --checkpoint model -o new.pb", "variables", 200, variables, 0),
    ("convert g.pb --fix -o new.pb", "nodes", 2000, chain, 0),
    ("convert g.pb --inline -o new.pb", "functions", 100, functions, 0),
    ("convert g.pb -o new.pb", "inputs that are set", 100, partial(feeds, flag="--set x{i}=[1,2]"), 0),
    ("run g.pb --feed x=ones", "inputs of a node", 1000, wide, 0),
    ("run g.pb --feed x=ones", "inputs of a node, all alike", 1000, fan, 0),
    ("run g.pb --feed x=ones", "calls", 100, calls, 0),
    ("run g.pb --feed x=ones", "functions", 100, functions, 0),
    ("run g.pb --feed x=ones", "functions marked _noinline", 100, kept_functions, 0),
    ("run g.pb --feed x=ones --checkpoint model", "variables", 200, variables, 0),
    ("run g.pb --feed x=ones --profile", "nodes", 500, chain, 0),
    ("run g.pb --feed x=ones --memory", "nodes", 500, chain, 0),
    ("run g.pb --feed x=ones", "outputs", 200, outputs, 0),
    ("run g.pb", "feeds", 200, feeds, 0),
    ("run g.pb", "queues", 30, queues, 0),
    ("diff model model", "tensors", 500, tensors, 0),
    ("diff g.pb g.pb", "nodes", 2000, chain, 0),
    ("diff g.pb g.pb", "functions", 100, functions, 0),
    ("diff g.pb g.pb --run", "outputs", 100, outputs, 0),
    ("alloc log.jsonl", "allocations", 2000, allocations, 0),
    ("pipeline g.pb --step y --steps 5", "queues", 20, queues, 0),
    ("stage", "items", 5000, items, 0),
    ("stage --script steps.txt", "script lines", 300, script, 0),
    ("read-records --record-bytes 16 --checksum", "files", 100, files, 0),
    ("read-records data.bin --stats", "fields", 200, fields, 0),
    ("read-records data.tfrecord --salvage -o new.tfrecord", "damaged stretches", 2000, damaged, 0),
    ("read-records data.tfrecord --stats", "sparse features", 300, sparse, 0),
    ("read-records data.csv --verify --against data.csv", "rows", 50_000, table, 1),
    ("read-records photos --verify", "pictures", 1000, pictures, 0),
    ("eval g.pb data.csv -o new.csv", "rows", 50_000, scored_table, 0),
    ("diff g.pb g.pb --run --records data.csv", "rows", 20_000, scored_table, 0),
    ("stage --records data.csv --epochs 2 --shuffle 1000 --batch-size 64 --area a --area b", "rows", 20_000, table, 0),
    ("inspect . --recursive", "models", 20, models, 0),
]


def in_fork(work):
    """(exit code, CPU seconds). TensorFlow starts threads, after which this process could fork no more."""
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        status = 70
        try:
            status = work()
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)
    _, status, usage = os.wait4(child, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime


def print_to_file():
    with open("printed", "w") as printed:
        os.dup2(printed.fileno(), 1)
        os.dup2(printed.fileno(), 2)


def build(make, n):
    print_to_file()
    more = make(n)
    Path("arguments").write_text(more if isinstance(more, str) else "")
    return 0


def run(arguments, timeout):
    print_to_file()
    resource.setrlimit(resource.RLIMIT_CPU, (timeout, timeout))
    if "alloc" in arguments or "--memory" in arguments:  # these choose the allocator, before the library is loaded
        os.execv(sys.executable, [sys.executable, "-m", "tfctl", *arguments])
    return cli.main(arguments)


def seconds(command, make, n, wanted_status, timeout):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if in_fork(partial(build, make, n))[0]:
            sys.exit(f"cannot make the input of {command}:\n{Path('printed').read_text()}")
        arguments = [*command.split(), *Path("arguments").read_text().split()]
        status, spent = in_fork(partial(run, arguments, timeout))
        if status not in (wanted_status, -signal.SIGKILL):
            print(f"{command} ended with {status}:\n{Path('printed').read_text()[-600:]}", file=sys.stderr)
        os.chdir("/")
    return spent if status == wanted_status else float("inf")


def report(cases, timeout):
    """A run that fails, or takes longer than `timeout` CPU seconds, shows as inf."""
    loading.load()
    gc.set_threshold(1_000_000)  # as the tfctl command does
    print("| command | n counts | n | start-up, s | at n, s | at 10n, s | growth |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for command, what, n, make, status in cases:
        timed = partial(seconds, command, make, wanted_status=status, timeout=timeout)
        # The ratio divides by the difference of the two short runs, so noise in them counts most.
        tiny, usual = (min(timed(size) for _ in range(SHORT_ROUNDS)) for size in (TINY, n))
        tenfold = timed(10 * n)
        growth = max(tenfold - tiny, LEAST_SECONDS) / max(usual - tiny, LEAST_SECONDS)
        print(f"| `{command}` | {what} | {n:,} | {tiny:.2f} | {usual:.2f} | {tenfold:.2f} | {growth:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Run only the rows that hold all of these words.")
    parser.add_argument("--timeout", type=int, default=60, help="CPU seconds for one run.")
    options = parser.parse_args()
    os.environ["TFCTL_OVERWRITE"] = "1"  # each round writes the same outputs
    report([case for case in CASES if all(word in f"{case[0]} {case[1]}" for word in options.words)], options.timeout)


if __name__ == "__main__":
    main()
