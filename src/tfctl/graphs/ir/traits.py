"""What each op is. Such questions are answered here and in `io_ops`, never by a look at part of the op's name."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import NamedTuple

from tfctl.runtime import dtypes, registry


def ops(names: str, prefixes: Iterable[str] = ("",), suffixes: Iterable[str] = ("",)) -> frozenset[str]:
    """Each of the space-separated names, with each prefix and each suffix."""
    return frozenset(prefix + name + suffix for name in names.split() for prefix in prefixes for suffix in suffixes)


AND_V2 = ("", "V2")

# Inputs and values

PLACEHOLDERS = ops("Placeholder PlaceholderV2")
#: What a graph offers for feeding.
INPUTS = PLACEHOLDERS | {"PlaceholderWithDefault"}
#: Their result says nothing of their input's values.
SHAPE_ONLY = ops("Shape ShapeN Size Rank ZerosLike OnesLike")
#: They call Python code that is not in the file.
PYTHON = ops("PyFunc PyFuncStateless EagerPyFunc")

# Control flow

#: TF1 branches and loops, which are made of nodes and can leave a tensor without a value.
SWITCHES = ops("Switch RefSwitch")
MERGES = ops("Merge RefMerge")
LOOP_ENTRIES = ops("Enter RefEnter")
LOOP_EXITS = ops("Exit RefExit")
DATAFLOW_CONTROL = SWITCHES | MERGES | LOOP_ENTRIES
BACK_EDGES = ops("NextIteration RefNextIteration")
#: They can end before one of their inputs: a Merge needs only one, and a default is there to be replaced by a feed.
NEED_NOT_WAIT = MERGES | {"PlaceholderWithDefault"}
#: Ops that hand their input on, and how many of their outputs are that input.
PASS_THROUGH = {"Identity": 1, "Enter": 1, "Exit": 1, "NextIteration": 1, "Merge": 1, "Switch": 2, "StopGradient": 1}
#: The op that does the same to a plain value, for each that hands on a reference.
WITHOUT_REFERENCE = {"Ref" + op: op for op in ops("Identity Enter Exit NextIteration Merge Switch")}


class Calling(NamedTuple):
    """How an op passes its inputs to the functions in its attributes, whose results are its outputs."""

    #: The inputs before the arguments, such as a condition.
    first_argument: int
    #: The attributes that list the types of the arguments, and of the results.
    argument_types: str
    result_types: str


CALLS = ops("PartitionedCall StatefulPartitionedCall")
BRANCHES = ops("If Case", prefixes=("", "Stateless"))
LOOPS = ops("While StatelessWhile")
#: TF2 branches and loops, which run functions.
FUNCTIONAL_CONTROL = BRANCHES | LOOPS
CALLING = (
    dict.fromkeys(CALLS, Calling(0, "Tin", "Tout"))
    | dict.fromkeys(BRANCHES, Calling(1, "Tin", "Tout"))
    | dict.fromkeys(LOOPS, Calling(0, "T", "T"))
)

# Variables

VARIABLES = ops("Variable VariableV2 VarHandleOp")
#: They replace a variable's whole value.
ASSIGNMENTS = ops("Assign AssignVariableOp")
#: They count a reader's epochs.
COUNTERS = ops("CountUpTo ResourceCountUpTo")
INITIALIZED_TESTS = ops("IsVariableInitialized VarIsInitializedOp")
_SPARSE_OPTIMIZERS = (
    "Adadelta Adagrad AdagradDA AdagradV2 CenteredRMSProp Ftrl FtrlV2 Momentum ProximalAdagrad "
    "ProximalGradientDescent RMSProp"
)
_DENSE_OPTIMIZERS = "AdaMax Adam AddSign GradientDescent PowerSign"
#: An optimiser's step on a reference variable, whose output is that variable.
REFERENCE_STEPS = ops(_SPARSE_OPTIMIZERS, ("Apply", "SparseApply")) | ops(_DENSE_OPTIMIZERS, ("Apply",))
TRAINING_STEPS = (
    REFERENCE_STEPS
    | {"Resource" + op for op in REFERENCE_STEPS}
    | ops("ResourceApplyAdamWithAmsgrad ResourceApplyKerasMomentum ResourceSparseApplyKerasMomentum")
    | ops("AccumulatorApplyGradient", prefixes=("", "Resource", "Sparse"))
)
_SCATTERS = "Add Div Max Min Mul Sub Update NdAdd NdMax NdMin NdSub NdUpdate"
#: They change a variable by a value that they are given.
UPDATES = (
    ASSIGNMENTS
    | ops("AssignAdd AssignSub", suffixes=("", "VariableOp"))
    | ops("StridedSliceAssign ResourceStridedSliceAssign")
    | ops(_SCATTERS, ("Scatter", "ResourceScatter"))
)
#: Those among them that take a handle, and do not write through a slice.
RESOURCE_UPDATES = ops("Assign AssignAdd AssignSub", suffixes=("VariableOp",)) | ops(_SCATTERS, ("ResourceScatter",))
VARIABLE_WRITES = (
    UPDATES
    | TRAINING_STEPS
    | COUNTERS
    | ops("DestroyResourceOp DestroyTemporaryVariable RngReadAndSkip RngSkip")
    | ops(
        "RandomBinomial StandardNormal StandardNormalV2 TruncatedNormal Uniform UniformFullInt UniformInt",
        prefixes=("Stateful",),
    )
)
#: They use a variable's handle, and leave the variable as it is.
VARIABLE_READS = ops("ReadVariableOp ResourceGather ResourceGatherNd VariableShape DisableCopyOnRead")
#: They pick rows of a plain tensor by their numbers.
PLAIN_GATHERS = ops("Gather GatherV2")
#: On a weight, these are an embedding.
ROW_GATHERS = PLAIN_GATHERS | {"ResourceGather"}
#: Their second input picks the rows of their first that they combine.
SEGMENT_GATHERS = ops("Sum Mean SqrtN", ("SparseSegment",), ("", "WithNumSegments"))
GATHERS = ROW_GATHERS | ops("GatherNd ResourceGatherNd")
SAVES = ops("Save SaveSlices SaveV2")
RESTORES = ops("Restore RestoreSlice RestoreV2")

# Buffers: queues, staging areas, lookup tables and iterators


class Role(Enum):
    """What an op does to a buffer."""

    FILL = "fill"
    DRAIN = "drain"
    #: Reads an item and leaves it there.
    PEEK = "peek"
    COUNT = "count"
    OTHER = "other"


class AreaOp(NamedTuple):
    #: The op that fills such an area. Ops of different families never share one.
    family: str
    role: Role
    #: The input that chooses among an item's tensors, in an op that reads.
    indices_input: int | None = None


def _map_area_ops(prefix: str) -> dict[str, AreaOp]:
    family = prefix + "Stage"
    return {
        prefix + "Stage": AreaOp(family, Role.FILL),
        prefix + "Unstage": AreaOp(family, Role.DRAIN, indices_input=1),
        prefix + "UnstageNoKey": AreaOp(family, Role.DRAIN, indices_input=0),
        prefix + "Peek": AreaOp(family, Role.PEEK, indices_input=1),
        prefix + "Size": AreaOp(family, Role.COUNT),
        prefix + "IncompleteSize": AreaOp(family, Role.COUNT),
        prefix + "Clear": AreaOp(family, Role.OTHER),
    }


#: An area has no node of its own: these ops find it by their attributes.
AREA_OPS = {
    "Stage": AreaOp("Stage", Role.FILL),
    "Unstage": AreaOp("Stage", Role.DRAIN),
    "StagePeek": AreaOp("Stage", Role.PEEK),
    "StageSize": AreaOp("Stage", Role.COUNT),
    "StageClear": AreaOp("Stage", Role.OTHER),
    **_map_area_ops("Map"),
    **_map_area_ops("OrderedMap"),
}


def _area_ops(*roles: Role) -> frozenset[str]:
    return frozenset(op for op, area_op in AREA_OPS.items() if area_op.role in roles)


QUEUES = ops("FIFOQueue PaddingFIFOQueue PriorityQueue RandomShuffleQueue", suffixes=AND_V2)
BATCH_ENQUEUES = ops("QueueEnqueueMany", suffixes=AND_V2)
ENQUEUES = BATCH_ENQUEUES | ops("QueueEnqueue", suffixes=AND_V2)
QUEUE_CLOSES = ops("QueueClose", suffixes=AND_V2)
#: They take exactly as many elements as their second input says.
FULL_BATCH_DEQUEUES = ops("QueueDequeueMany", suffixes=AND_V2)
DEQUEUES = FULL_BATCH_DEQUEUES | ops("QueueDequeue QueueDequeueUpTo", suffixes=AND_V2)
BATCH_DEQUEUES = FULL_BATCH_DEQUEUES | ops("QueueDequeueUpTo", suffixes=AND_V2)
PRIORITY_QUEUES = ops("PriorityQueue", suffixes=AND_V2)
#: They take a queue's handle, and move no item.
QUEUE_CONTROLS = QUEUE_CLOSES | ops("QueueIsClosed", suffixes=AND_V2)
#: Their first input is an item's key, and their second chooses among its tensors.
KEYED_PUTS = ops("MapStage OrderedMapStage")
KEYED_GETS = ops("Unstage Peek", prefixes=("Map", "OrderedMap"))
READERS = {"LMDBReader"} | ops(
    "FixedLengthRecordReader IdentityReader TFRecordReader TextLineReader WholeFileReader", suffixes=AND_V2
)
#: They take file names from a queue, and give records.
READS = ops("ReaderRead ReaderReadUpTo", suffixes=AND_V2)

STATIC_TABLES = ops("HashTable", suffixes=AND_V2)
MUTABLE_TABLES = ops("MutableDenseHashTable MutableHashTable MutableHashTableOfTensors", suffixes=AND_V2) | ops(
    "MutableDenseHashTable MutableHashTable MutableHashTableOfTensors", prefixes=("Anonymous",)
)
TABLES = STATIC_TABLES | MUTABLE_TABLES | {"AnonymousHashTable"}
TABLE_INITIALIZERS = {"InitializeTableFromDataset"} | ops(
    "InitializeTable InitializeTableFromTextFile LookupTableImport", suffixes=AND_V2
)
TABLE_LOOKUPS = ops("LookupTableFind", suffixes=AND_V2)
_TABLE_INSERTS = ops("LookupTableInsert", suffixes=AND_V2)
_TABLE_EXPORTS = ops("LookupTableExport", suffixes=AND_V2)

ITERATORS = ops("Iterator IteratorV2 OneShotIterator MultiDeviceIterator") | ops(
    "Iterator IteratorV2 IteratorV3 MultiDeviceIterator MultiDeviceIteratorV3", prefixes=("Anonymous",)
)
#: They stand for whichever iterator a fed string names.
FEEDABLE_ITERATORS = ops("IteratorFromStringHandle", suffixes=AND_V2)
ITERATOR_INITIALIZERS = ops("MakeIterator MultiDeviceIteratorInit")
ITERATOR_GETS = ops("IteratorGetNext IteratorGetNextSync")

#: For each op that takes a buffer's handle.
HANDLE_ROLES = (
    dict.fromkeys(ENQUEUES | TABLE_INITIALIZERS | _TABLE_INSERTS | ITERATOR_INITIALIZERS, Role.FILL)
    | dict.fromkeys(DEQUEUES | READS | ITERATOR_GETS, Role.DRAIN)
    | dict.fromkeys(ops("IteratorGetNextAsOptional MultiDeviceIteratorGetNextFromShard"), Role.DRAIN)
    | dict.fromkeys(TABLE_LOOKUPS | _TABLE_EXPORTS, Role.PEEK)
    | dict.fromkeys(ops("QueueSize LookupTableSize", suffixes=AND_V2), Role.COUNT)
)
#: They put an item in a queue or an area.
PUTS = ENQUEUES | _area_ops(Role.FILL)
#: They wait until a queue or an area has an item.
WAITS_FOR_ITEM = DEQUEUES | READS | _area_ops(Role.DRAIN, Role.PEEK)
#: They wait for a node of another run, or of another worker.
WAITS_FOR_PEER = ops("Recv CollectiveAllToAllV2 CollectiveReduceScatterV2") | ops(
    "Reduce Gather BcastRecv BcastSend", prefixes=("Collective",), suffixes=AND_V2
)
#: They can wait for another op for ever.
BLOCKING = (
    PUTS
    | WAITS_FOR_PEER
    | WAITS_FOR_ITEM
    | ops("BarrierTakeMany MutexLock")
    | ops("AccumulatorTakeGradient", ("", "Resource", "Sparse"))
)
#: Where a model takes its data from an input pipeline.
PIPELINE_ENDS = DEQUEUES | READS | ITERATOR_GETS | _area_ops(Role.DRAIN)


@cache
def handles_dataset(op: str) -> bool:
    """Whether an op makes or takes a dataset. There are hundreds, and more with each release, so its OpDef decides."""
    definition = registry.op_def(op)
    if definition is None:
        return False
    variant = dtypes.code("variant")
    takes = any(arg.type == variant and arg.name in ("dataset", "input_dataset") for arg in definition.input_arg)
    makes = any(arg.type == variant and arg.name == "handle" for arg in definition.output_arg)
    return takes or (makes and op not in ops("EmptyTensorList EmptyTensorMap TensorListReserve"))


#: They take one file name or a list, and give the records in those files.
RECORD_DATASETS = ops("CSVDataset FixedLengthRecordDataset TFRecordDataset", suffixes=AND_V2) | ops(
    "TextLineDataset LMDBDataset ExperimentalCSVDataset ExperimentalLMDBDataset"
)
#: Their elements are the names of the files that match their patterns.
MATCHING_DATASETS = ops("MatchingFilesDataset ExperimentalMatchingFilesDataset")
#: Each element is what their function `f` gives for one of their input's.
MAPPING_DATASETS = ops("MapDataset MapAndBatchDataset", ("", "Experimental")) | ops(
    "ParallelMapDataset", suffixes=AND_V2
)
#: Their function `f` makes a dataset of each element, and they give the elements of those.
NESTING_DATASETS = ops("ParallelInterleaveDataset", suffixes=("", "V2", "V3", "V4")) | ops(
    "FlatMapDataset InterleaveDataset LegacyParallelInterleaveDatasetV2 ExperimentalParallelInterleaveDataset"
)
#: They hand their input's elements on with a setting, and are no stage of their own.
SETTING_DATASETS = {"OptimizeDatasetV2"} | ops(
    "Finalize MaxIntraOpParallelism Model Optimize Options PrivateThreadPool", suffixes=("Dataset",)
)
#: They choose, order or group the elements of their inputs, and change no value.
ARRANGING_DATASETS = (
    SETTING_DATASETS
    | ops("Batch Cache Rebatch Shuffle ShuffleAndRepeat", suffixes=("Dataset", "DatasetV2"))
    | ops("AssertCardinality AutoShard Concatenate Filter IgnoreErrors ParallelBatch Prefetch", suffixes=("Dataset",))
    | ops("Repeat Shard Skip Take TakeWhile Unbatch Unique", suffixes=("Dataset",))
    | {"ShuffleDatasetV3"}
)


def _dataset_variants(names: str, prefixes: Iterable[str] = ("",), versions: Iterable[str] = ("",)) -> dict[str, str]:
    plain_ops = sorted(ops(names, suffixes=("Dataset",)))
    return {variant: plain for plain in plain_ops for variant in ops(plain, prefixes, versions)}


#: For each older, newer or parallel form of a dataset op, the plain op that does the same job.
DATASET_VARIANTS = (
    _dataset_variants(
        "AssertNext AutoShard BytesProducedStats CSV ChooseFastest DenseToSparseBatch DirectedInterleave "
        "GroupByReducer GroupByWindow IgnoreErrors LMDB LatencyStats Map MapAndBatch MatchingFiles "
        "MaxIntraOpParallelism NonSerializable ParseExample PrivateThreadPool Random Rebatch Scan SetStatsAggregator "
        "Sleep SlidingWindow Sql TakeWhile ThreadPool Unbatch Unique",
        prefixes=("Experimental",),
    )
    | _dataset_variants(
        "Batch CSV Cache DataService FixedLengthRecord Optimize PaddedBatch ParseExample Random Rebatch Register Save "
        "Shuffle ShuffleAndRepeat Snapshot TFRecord",
        versions=("V2",),
    )
    | _dataset_variants("DataService Shuffle", versions=("V3",))
    | _dataset_variants("DataService", versions=("V4",))
    | _dataset_variants("Batch Filter", prefixes=("Parallel",))
    | _dataset_variants("Map", prefixes=("Parallel",), versions=AND_V2)
    | dict.fromkeys(NESTING_DATASETS - {"FlatMapDataset", "InterleaveDataset"}, "InterleaveDataset")
)


# State

#: TensorFlow marks them as stateful, but running one changes nothing.
ONLY_LOOK = (
    VARIABLES
    | VARIABLE_READS
    | INITIALIZED_TESTS
    | TABLES
    | ops("LookupTableFind LookupTableSize LookupTableExport", suffixes=AND_V2)
    | ops("ReadFile _Arg _Retval")
)
#: They pass or fail, and keep nothing.
CHECKS = ops("Assert CheckNumerics CheckNumericsV2")
#: Their state lasts for one run only.
PER_RUN_STATE = (
    ops("TensorArray TensorArrayV2 TensorArrayV3")
    | ops("Read Write Gather Scatter Concat Split Size Close Grad", ("TensorArray",), ("", "V2", "V3"))
    | ops("Stack StackPush StackPop StackClose", suffixes=AND_V2)
)
#: They read something that another op can change.
READS_STATE = ONLY_LOOK - {"_Arg", "_Retval"}


@cache
def has_effect(op: str) -> bool:
    """Whether it can matter that an op runs, apart from its outputs. For a call, what is inside decides."""
    if op in VARIABLE_WRITES or op in PYTHON:
        return True
    definition = registry.op_def(op)
    return definition is None or (definition.is_stateful and op not in ONLY_LOOK and op not in CALLING)


# Examples and pictures

#: Their first input is a dataset of serialized Examples.
EXAMPLE_DATASETS = ops("ParseExampleDataset ParseExampleDatasetV2 ExperimentalParseExampleDataset")
SINGLE_EXAMPLE_PARSERS = ops("ParseSingleExample ParseSingleSequenceExample")
#: Their first input holds serialized Examples or SequenceExamples.
EXAMPLE_PARSERS = EXAMPLE_DATASETS | ops("ParseExample ParseSequenceExample", suffixes=AND_V2) | SINGLE_EXAMPLE_PARSERS
#: Their first input is the bytes of a picture file. Each of them takes a JPEG.
SOUND_DECODERS = ops("DecodeWav")
PICTURE_DECODERS = ops("DecodeAndCropJpeg DecodeImage DecodeJpeg DecodePng ExtractJpegShape")
#: They hand on some elements of one input, as the steps of a `map_fn` do. For each, the number of that input.
SELECTIONS = dict.fromkeys(
    ops("Slice StridedSlice Unpack SplitV GatherNd Tile TensorListFromTensor TensorListGetItem"), 0
) | {"Split": 1, "TensorArrayReadV3": 2, "TensorArrayScatterV3": 2}

# Random numbers

#: They draw other numbers in each session, unless their attributes `seed` and `seed2` are set.
RANDOM = (
    ops("Uniform UniformInt StandardNormal Gamma Poisson PoissonV2 Shuffle Crop", prefixes=("Random",))
    | ops("TruncatedNormal ParameterizedTruncatedNormal Multinomial FractionalAvgPool FractionalMaxPool")
    | ops("SampleDistortedBoundingBox", suffixes=AND_V2)
    | ops("Uniform LogUniform LearnedUnigram FixedUnigram ThreadUnsafeUnigram", suffixes=("CandidateSampler",))
)
SEEDABLE = RANDOM | ops("RandomShuffleQueue", suffixes=AND_V2)
#: The same holds for these, unless the two inputs from this position on are set.
RANDOM_DATASETS = dict.fromkeys(
    ops("ShuffleDataset ShuffleDatasetV3 ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2 SamplingDataset"), 2
) | dict.fromkeys(ops("RandomDataset RandomDatasetV2 ExperimentalRandomDataset"), 0)
UNSEEDED_RANDOM = RANDOM.union(RANDOM_DATASETS)
#: They refuse seeds unless their attribute `deterministic` is set.
FRACTIONAL_POOLS = ops("FractionalAvgPool FractionalMaxPool")
#: They draw from a seed that they are given, as dropout does in Keras 3.
SEEDED_RANDOM = (
    ops("RandomUniform RandomUniformInt RandomUniformFullInt RandomNormal TruncatedNormal", ("Stateless",), AND_V2)
    | ops("RandomPoisson RandomBinomial RandomGammaV2 RandomGammaV3 Multinomial Shuffle", ("Stateless",))
    | ops("StandardNormal StandardNormalV2 TruncatedNormal Uniform UniformFullInt UniformInt", ("Stateful",))
)

# Arithmetic that can give a NaN or an infinity

DIVISIONS = ops("Div RealDiv DivNoNan FloorDiv TruncateDiv Xdivy Mod FloorMod TruncateMod")
#: They take one input, and have a finite value for only some.
BOUNDED_FUNCTIONS = ops("Acos Asin Acosh Atanh Erfinv Ndtri Lgamma Digamma")
#: They work element by element, and can fail on numbers of an ordinary size.
RISKY_ARITHMETIC = (
    DIVISIONS
    | BOUNDED_FUNCTIONS
    | ops("Sqrt SqrtGrad Rsqrt Log Log1p Xlogy Xlog1py Reciprocal Inv Pow Exp Expm1 Sinh Cosh")
)
BATCH_NORMS = ops("FusedBatchNorm", suffixes=("", "V2", "V3"))
FACTORIZATIONS = ops(
    "Cholesky MatrixInverse MatrixSolve MatrixSolveLs MatrixTriangularSolve MatrixSquareRoot LogMatrixDeterminant"
)

# Arithmetic that counts towards FLOPs

CONVOLUTIONS = ops("Conv Conv2D Conv3D QuantizedConv2D _FusedConv2D")
DEPTHWISE_CONVOLUTIONS = ops("DepthwiseConv2dNative QuantizedDepthwiseConv2D")
#: Their inputs are the result's size, the filter and the data.
TRANSPOSED_CONVOLUTIONS = ops("Conv2DBackpropInput Conv3DBackpropInputV2")
#: For each, the attributes that say whether its two inputs are transposed.
MATRIX_PRODUCTS = dict.fromkeys(
    ops("MatMul SparseMatMul QuantizedMatMul _FusedMatMul"), ("transpose_a", "transpose_b")
) | dict.fromkeys(ops("BatchMatMul BatchMatMulV2 BatchMatMulV3"), ("adj_x", "adj_y"))
#: They hold such arithmetic, but their shapes do not tell how much.
OPAQUE_PRODUCTS = ops(
    "CudnnRNN CudnnRNNV2 CudnnRNNV3 BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell SparseTensorDenseMatMul "
    "FusedPadConv2D FusedResizeAndPadConv2D XlaCallModule XlaConv XlaConvV2 XlaDot XlaDotV2"
)
PRODUCTS = (
    CONVOLUTIONS | DEPTHWISE_CONVOLUTIONS | TRANSPOSED_CONVOLUTIONS | OPAQUE_PRODUCTS | {"Einsum", *MATRIX_PRODUCTS}
)
#: They hold, read or hand on a value, and compute nothing.
CARRIERS = VARIABLES | PLACEHOLDERS | ops("Const ReadVariableOp Identity IdentityN NoOp")

# What oneDNN joins

#: One op of each group that it turns into a single node: a Conv2D and its BiasAdd, a Pad and its convolution, an op
#: between two Transposes, and the two gradients of a convolution's weights.
JOINED_BY_ONEDNN = ops("BiasAdd BiasAddGrad Conv2D _FusedConv2D Conv3D MaxPool3D")

# The kinds of layer

#: Their plain CPU kernels take the channels first as well as last.
EITHER_CHANNEL_ORDER = BATCH_NORMS | ops("FusedBatchNormGrad", suffixes=("", "V2", "V3")) | ops("BiasAdd BiasAddGrad")
NORMALIZATIONS = BATCH_NORMS | ops("BatchNormWithGlobalNormalization LRN")
POOLS = ops("AvgPool AvgPool3D MaxPool MaxPoolV2 MaxPool3D MaxPoolWithArgmax QuantizedMaxPool")
ACTIVATIONS = ops("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softmax LogSoftmax Softplus")
#: Where the optimisers join a group of nodes, the result has the name of the last, which is one of these.
NAMES_A_JOINED_NODE = ACTIVATIONS | BATCH_NORMS | ops("BiasAdd Add AddV2 AddN Mul Maximum Squeeze Transpose")
#: They turn the bytes of a record into numbers.
DECODERS = ops("DecodeRaw DecodeCSV DecodeJpeg DecodePng DecodeWav ParseExample ParseExampleV2")
#: They only move, pick or convert the elements of a tensor.
REARRANGEMENTS = ops("Reshape Transpose Cast ExpandDims Squeeze StridedSlice Pack Unpack")

# The parts of a training graph

TYPED_SUMMARY_WRITES = ops("Audio Graph Histogram Image RawProto Scalar", prefixes=("Write",), suffixes=("Summary",))
SUMMARIES = (
    ops("Audio Histogram Image Merge Scalar Tensor DebugNumeric StatsAggregator", suffixes=("Summary",))
    | ops("AudioSummaryV2 TensorSummaryV2 DebugNumericSummaryV2 WriteSummary")
    | TYPED_SUMMARY_WRITES
)
#: What surrounds a model without being part of it. Ops that handle a dataset count too.
CHORES = (
    UPDATES
    | TRAINING_STEPS
    | INITIALIZED_TESTS
    | SAVES
    | RESTORES
    | ops("ShardedFilename ShardedFilespec MergeV2Checkpoints Assert NoOp")
    | SUMMARIES
    | ops("SummaryWriter CreateSummaryDbWriter CreateSummaryFileWriter CloseSummaryWriter FlushSummaryWriter")
    | QUEUES
    | PUTS
    | QUEUE_CONTROLS
    | ops("QueueSize", suffixes=AND_V2)
    | _area_ops(Role.COUNT, Role.OTHER)
    | READERS
    | ops("NumRecordsProduced NumWorkUnitsCompleted Reset RestoreState SerializeState", ("Reader",), AND_V2)
    | TABLE_INITIALIZERS
    | _TABLE_INSERTS
    | _TABLE_EXPORTS
    | ops("Iterator IteratorV2 IteratorFromStringHandle IteratorFromStringHandleV2 IteratorToStringHandle")
    | ops("IteratorGetDevice IteratorGetModelProto KMC2ChainInitialization KmeansPlusPlusInitialization")
)
CROSS_ENTROPIES = ops("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
#: They take logits first, and labels second.
JUDGES = CROSS_ENTROPIES | ops("CTCLoss InTopK", suffixes=AND_V2)
LOSSES = JUDGES | ops("L2Loss SquaredDifference")
#: What a loss does to the model's result before it meets the labels.
LOSS_STEPS = ops(
    "Reshape Squeeze ExpandDims Transpose Cast Slice StridedSlice Select SelectV2 GreaterEqual Minimum Maximum "
    "ClipByValue Log Log1p LogSoftmax Exp Neg Sub Abs Pow Square"
)
#: The usual last op of a classifier.
HEADS = ops("Softmax Sigmoid ArgMax TopKV2")
#: A weight that has passed through these is still a weight.
WEIGHT_VIEWS = SWITCHES | ops(
    "Identity IdentityN RefIdentity ReadVariableOp Enter RefEnter Cast Reshape Transpose ConjugateTranspose "
    "ConcatV2 ExpandDims Dequantize QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 "
    "QuantizeAndDequantizeV4 UniformDequantize"
)
#: Only their first output is a result. The others are for the gradient.
ONE_REAL_OUTPUT = CROSS_ENTROPIES | BATCH_NORMS | {"Merge"}
