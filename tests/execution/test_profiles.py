from driving import CLASSIFIER
from oracle import load

from tfctl.execution import profiles
from tfctl.graphs.formats.model import Model
from tfctl.runtime import protos

LAUNCHES = "/job:localhost/replica:0/task:0/device:GPU:0"


def test_a_gpus_kernels_take_the_place_of_their_launches():
    """The devices and names are those that TensorFlow's xplane_to_step_stats.cc gives a hardware trace."""
    kernels = [("logits:MatMul", 300), ("logits:MatMul", 200), ("probs:Softmax", 40)]
    microseconds = {
        "/device:GPU:0/stream:all": kernels,
        "/device:GPU:0/stream:7": kernels,
        "/device:GPU:0/memcpy": [("MemcpyH2D", 90)],
        "/device:GPU:0/sync": [("cuStreamSynchronize", 900)],
        LAUNCHES: [("logits", 5), ("probs", 7)],
        LAUNCHES.replace("GPU", "CPU"): [("class", 11)],
    }
    metadata = protos.RunMetadata()
    for device, nodes in microseconds.items():
        stats = metadata.step_stats.dev_stats.add(device=device)
        for name, time in nodes:
            stats.node_stats.add(node_name=name, all_start_micros=1, all_end_rel_micros=time)
    profile = profiles.profile(
        profiles.steps(metadata, Model(label="model", format="text", graph_def=load(CLASSIFIER)))
    )
    found = [(node.name, node.op, node.calls, round(node.seconds * 1e6)) for node in profile.nodes]
    assert found == [("logits", "MatMul", 1, 500), ("probs", "Softmax", 1, 40), ("class", "ArgMax", 1, 11)]
