from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from oracle import editor_of, needs_dataset_times, v1

from tfctl.pipelines.chain import Held, Stage
from tfctl.pipelines.tf_data.attaching import attach_meter
from tfctl.pipelines.tf_data.measuring import ADDED_PREFETCH
from tfctl.runtime import protos
from tfctl.runtime.graph import Ref

pytestmark = needs_dataset_times
Dataset, Lines, AUTOTUNE = tf.data.Dataset, tf.data.TextLineDataset, tf.data.AUTOTUNE


def metered(make, one_shot=False):
    with tf.Graph().as_default() as graph:
        iterator = (v1.data.make_one_shot_iterator if one_shot else v1.data.make_initializable_iterator)(make())
        get = tf.nest.flatten(iterator.get_next())[0].op
    editor, initializer = editor_of(graph), None if one_shot else iterator.initializer.name
    return editor, attach_meter(editor, Ref(get.inputs[0].op.name, 0), initializer), initializer, get.name


def measured(make, steps=20, one_shot=False, reads=(1, 2, 4, 8, 12, 16)):
    """The meter and its last chain, after `steps` or at the end of the data."""
    editor, meter, initializer, get = metered(make, one_shot)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(editor.graph_def.SerializeToString()), name="")
        if initializer:
            session.run(initializer)
        for step in range(1, steps + 1):
            try:
                session.run(get)
            except tf.errors.OutOfRangeError:
                break
            if step in reads:
                meter.read(protos.ModelProto.FromString(session.run(str(meter.fetch))))
        return meter, meter.read(protos.ModelProto.FromString(session.run(str(meter.fetch))))


def stages(chain):
    return {link.name: link for link in chain if isinstance(link, Stage)}


def levels(chain):
    return {
        link.buffer.shared_name: SimpleNamespace(**vars(link.buffer), size=link.size)
        for link in chain
        if isinstance(link, Held)
    }


def quick(x):
    return x + 1


def slow(x):
    """A thousand times the work of any other stage, so that a busy machine cannot change the order."""
    wide = tf.fill([400, 400], tf.cast(x, tf.float32))
    return x + tf.cast(tf.reduce_min(tf.abs(tf.sin(wide @ wide))) > 2, tf.int64)


def numbers(name="numbers", size=1000):
    return Dataset.range(size, name=name)


def text_files(number=3, lines=100):
    for each in range(number):
        Path(f"{each}.txt").write_text("line\n" * lines)
    return [f"{each}.txt" for each in range(number)]


def with_options(dataset, **optimization):
    options = tf.data.Options()
    for key, value in optimization.items():
        setattr(options.experimental_optimization, key, value)
    return dataset.with_options(options)


def in_a_line(a, b, c):
    return numbers().map(a, name="a").map(lambda x: x).map(b, 2, name="b").shuffle(4).repeat().map(c, name="c").batch(2)


def unoptimized(a, b, c):
    return with_options(in_a_line(a, b, c), apply_default_optimizations=False)


def zipped(a, b, c):
    pairs = Dataset.zip(numbers().map(a, name="a"), numbers().map(b, name="b"))
    return pairs.map(tf.add).take(-1).map(c, name="c").prefetch(2)


def concatenated(a, b, c):
    return numbers(size=9).map(a, name="a").concatenate(numbers().map(b, name="b")).map(c, name="c")


def nested(a, b, c, calls=None):
    outer = numbers().map(a, name="a")
    return outer.interleave(lambda _: numbers(size=3).map(b, name="b"), 2, num_parallel_calls=calls).map(c, name="c")


def nested_in_parallel(a, b, c):
    return nested(a, b, c, AUTOTUNE)


def sampled(a, b, c):
    sources = [numbers().map(a, name="a"), numbers().map(b, name="b")]
    return Dataset.sample_from_datasets(sources, seed=1).filter(lambda x: c(x) >= 0, name="c")


@pytest.mark.parametrize("planted", "abc")
@pytest.mark.parametrize("shape", [in_a_line, unoptimized, zipped, concatenated, nested, nested_in_parallel, sampled])
def test_the_time_goes_to_the_stage_that_has_the_work(shape, planted):
    _, chain = measured(lambda: shape(*(slow if name == planted else quick for name in "abc")))
    found = stages(chain)
    assert [name for name in found if name in "abc"] == ["a", "b", "c"]
    assert max("abc", key=lambda name: found[name].seconds / max(1, found[name].elements)) == planted


@pytest.mark.parametrize("one_shot", [False, True])
def test_the_chain_is_in_the_authors_words(one_shot):
    def make():
        lines = Lines(text_files(), name="read").shuffle(10, name="mix").repeat()
        return lines.map(tf.strings.length, 3, name="decode").batch(4).prefetch(5, name="ready")

    meter, chain = measured(make, one_shot=one_shot)
    assert [
        (link.name, link.op) if isinstance(link, Stage) else (link.buffer.shared_name, link.buffer.capacity)
        for link in chain
    ] == [
        ("read", "TextLineDataset"),
        ("mix", "ShuffleAndRepeatDataset"),
        ("mix", 10),
        ("decode", "MapAndBatchDataset"),
        ("ready", 5),
    ]
    decode = stages(chain)["decode"]
    assert (decode.parallelism, decode.autotuned, decode.runs_ahead) == (3, False, True)
    assert 20 <= decode.elements <= 26
    assert meter.notes == []


def test_what_autotune_chose_is_marked():
    _, chain = measured(lambda: numbers().map(quick, AUTOTUNE, name="a").filter(lambda x: x > 0))
    assert stages(chain)["a"].autotuned and "parallel already" in stages(chain)["a"].advice
    last = chain[-1].buffer
    assert last.shared_name == ADDED_PREFETCH and last.autotuned and last.capacity >= 1


def test_a_plain_map_with_no_buffer_after_it_does_not_run_ahead():
    _, chain = measured(lambda: with_options(numbers().map(quick, name="a"), apply_default_optimizations=False))
    found = stages(chain)["a"]
    assert (found.elements, found.parallelism, found.runs_ahead, levels(chain)) == (20, 1, False, {})
    assert "num_parallel_calls" in found.advice


def test_a_reader_inside_an_interleave_has_its_threads():
    def make():
        return Dataset.from_tensor_slices(text_files()).interleave(Lines, 3, num_parallel_calls=2, name="mix")

    reader = stages(measured(make)[1])["mix/TextLineDataset"]
    assert reader.parallelism == 2 and reader.elements >= 20 and "interleave" not in reader.advice


def test_epochs_between_two_readings_are_counted():
    def make():
        epoch = numbers(size=14).map(quick, name="a").filter(lambda x: tf.equal(x % 2, 0), name="b")
        return with_options(epoch.repeat().batch(10), apply_default_optimizations=False)

    found = stages(measured(make)[1])
    assert [found[name].elements for name in ("numbers", "a", "b")] == [400, 400, 200]


def test_what_comes_before_a_cache_runs_once():
    def make():
        return with_options(numbers(size=5).map(quick, name="a").cache().repeat(), apply_default_optimizations=False)

    assert 0 < stages(measured(make)[1])["a"].elements <= 5


def test_the_figures_outlast_the_data():
    meter, chain = measured(lambda: numbers(size=200).map(quick, name="a").shuffle(3).batch(8), steps=99)
    assert [stage.elements for stage in stages(chain).values()] == [200, 200, 200, 25]
    assert all(stage.seconds > 0 for stage in stages(chain).values()) and meter.notes == []


def test_a_stage_that_was_never_seen_is_listed_with_a_note():
    meter, chain = measured(lambda: numbers(size=8).shuffle(3).batch(4), reads=())
    assert (chain[0].name, chain[0].elements, chain[0].seconds) == ("numbers", 8, 0)
    assert "ShuffleDataset" in meter.notes[0].message


def test_the_tuning_stage_of_an_old_graph_hides_nothing():
    def make():
        variant = tf.data.experimental.to_variant(numbers().map(quick, name="a"))
        tuned = tf.raw_ops.ModelDataset(input_dataset=variant, output_types=[tf.int64], output_shapes=[[]])
        return tf.data.experimental.from_variant(tuned, tf.TensorSpec([], tf.int64))

    assert stages(measured(make)[1])["a"].seconds > 0


def test_without_autotuning_a_note_says_why_nothing_is_timed():
    options = tf.data.Options()
    options.autotune.enabled = False
    _, meter, _, _ = metered(lambda: numbers().with_options(options).batch(2))
    assert meter.fetch is None and "autotuning off" in meter.notes[0].message
