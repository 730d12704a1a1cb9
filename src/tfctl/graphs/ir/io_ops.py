"""Which ops reach outside the process: to files, or over the network."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cache
from typing import NamedTuple

from tfctl.graphs.ir import traits
from tfctl.graphs.ir.traits import AND_V2, ops
from tfctl.runtime import registry


class Access(Enum):
    READ = "read"
    WRITE = "write"
    CONNECT = "connect"


class IoOp(NamedTuple):
    access: Access
    #: The inputs and attributes that hold a path or an address. With none, it cannot be worked out.
    paths: tuple[int | str, ...]


def _io(access: Access, paths: tuple[int | str, ...], *groups: Iterable[str]) -> dict[str, IoOp]:
    return {op: IoOp(access, paths) for group in groups for op in group}


#: With an empty path they keep their elements in memory.
CACHES = ops("CacheDataset", suffixes=AND_V2)
#: They keep the elements of their first input, and once they have them all, give those in its place.
KEEPING_DATASETS = CACHES | ops("SnapshotDataset", suffixes=AND_V2)
#: They hand on a value, and send a copy to each file:// or grpc:// URL in their attribute.
DEBUG_TAPS = ops("DebugIdentity DebugIdentityV2 DebugIdentityV3 DebugNanCount DebugNumericSummary")
#: They take a summary writer's handle.
SUMMARY_WRITES = traits.TYPED_SUMMARY_WRITES | ops("WriteSummary ImportEvent FlushSummaryWriter CloseSummaryWriter")
#: They write data that the graph may well read again.
DATA_WRITERS = traits.SAVES | ops(
    "WriteFile MergeV2Checkpoints SaveDataset SaveDatasetV2 DatasetToTFRecord ExperimentalDatasetToTFRecord"
)
#: Their path is the start of the names of several files.
PREFIX_WRITERS = CACHES | ops("SaveV2 MergeV2Checkpoints")
#: Their attribute names a file, unless it is local:// or starts with bytes://.
PROTO_CODERS = ops("DecodeProtoV2 EncodeProto")
VOCABULARY_READERS = ops("InitializeTableFromTextFile", suffixes=AND_V2)

IO_OPS = (
    _io(Access.WRITE, (0,), traits.SAVES, ["WriteFile"], SUMMARY_WRITES)
    | _io(Access.WRITE, (0, 1), ["MergeV2Checkpoints"])  # it deletes its sources
    | _io(Access.WRITE, (1,), KEEPING_DATASETS, ops("SaveDataset", suffixes=AND_V2))
    | _io(Access.WRITE, (1,), ops("DatasetToTFRecord", prefixes=("", "Experimental")))
    | _io(Access.WRITE, (1,), ops("CreateSummaryFileWriter CreateSummaryDbWriter"))
    | _io(
        Access.WRITE, (1,), ops("SqlDataset ExperimentalSqlDataset")
    )  # SQLite makes the file, and a query can change it
    | _io(Access.WRITE, (), ["DatasetFromGraph"])  # it runs a graph that comes as a string
    | _io(Access.WRITE, ("debug_urls",), DEBUG_TAPS)
    | _io(Access.WRITE, ("output_stream",), ["PrintV2"])
    | _io(Access.WRITE, ("log_dir_path",), ["DumpTensor"])
    | _io(Access.WRITE, ("output_file_path",), ["CalibrationStatisticsSaver"])
    | _io(Access.WRITE, (1,), ["SerializeTRTResource"])
    | _io(Access.READ, (1,), ["InitializeTRTResource"])
    | _io(Access.READ, (0,), traits.RESTORES, traits.RECORD_DATASETS, traits.MATCHING_DATASETS)
    | _io(Access.READ, (0,), ops("LoadDataset SnapshotChunkDataset SnapshotDatasetReader ListSnapshotChunksDataset"))
    | _io(Access.READ, (0,), ops("ReadFile MatchingFiles LoadAndRemapMatrix DTensorRestoreV2"))
    | _io(Access.READ, (0, 1), ["GenerateVocabRemapping"])
    | _io(Access.READ, (1,), traits.READS, VOCABULARY_READERS)
    | _io(Access.READ, ("descriptor_source",), PROTO_CODERS)
    | _io(Access.READ, ("file_pattern",), ["RecordInput"])
    | _io(Access.READ, ("filename",), ["Skipgram"])
    | _io(Access.READ, ("memory_region_name",), ["ImmutableConst"])
    | _io(Access.READ, ("vocab_file",), ["FixedUnigramCandidateSampler"])
    | _io(Access.CONNECT, (0,), ops("RpcClient RpcServer"))
    | _io(Access.CONNECT, (1,), ops("RegisterDataset", suffixes=AND_V2))
    | _io(Access.CONNECT, (2,), ops("DataServiceDataset", suffixes=("", "V2", "V3", "V4")), ["DistributedSave"])
    | _io(Access.CONNECT, (), ops("RpcCall RpcServerStart RpcServerRegister FileSystemSetConfiguration"))
)

#: Stateful ops whose state stays in the process.
HARMLESS = (
    traits.ONLY_LOOK
    | traits.VARIABLE_WRITES
    | traits.CHECKS
    | traits.PER_RUN_STATE
    | traits.SEEDABLE
    | traits.QUEUES
    | traits.QUEUE_CONTROLS
    | traits.BLOCKING
    | traits.READERS
    | traits.ITERATORS
    | traits.FEEDABLE_ITERATORS
    | traits.PYTHON  # the code is not in the file, and only the server of --target may have it
    | {*traits.CALLING, *traits.AREA_OPS, *traits.HANDLE_ROLES}
    | ops("Reset NumWorkUnitsCompleted NumRecordsProduced SerializeState RestoreState", ("Reader",), ("V2",))
    | ops("CudnnRNN CudnnRNNBackprop", suffixes=("", "V2", "V3"))
    | ops("ConditionalAccumulator", ("", "Resource", "Sparse"))
    | ops("Reduce ReduceV2 ReduceV3 ReduceScatterV2 Gather GatherV2 AllToAllV2 AllToAllV3", ("Collective",))
    | ops("BcastSend BcastSendV2 BcastRecv BcastRecvV2 AssignGroupV2 InitializeCommunicator", ("Collective",))
    | ops("Send Recv _Send _Recv _HostSend _HostRecv NcclReduce NcclAllReduce NcclBroadcast RemoteCall")
    | ops("ReduceSend ReduceRecv BroadcastSend BroadcastRecv", ("_Nccl",))
    | ops("XlaLaunch XlaCallModule XlaDequantize XlaIf XlaWhile XlaSend XlaRecv _XlaCompile _XlaRun _If _While")
    | ops("Tensor TensorSlice SparseTensorSlice Range List Generator GlobalShuffle Reduce", suffixes=("Dataset",))
    | ops("ShuffleDatasetV2 ShuffleDatasetV3 ShuffleAndRepeatDatasetV2 RandomDatasetV2 DatasetToSingleElement")
    | ops("RandomDataset GroupByReducerDataset ThreadPoolDataset ThreadPoolHandle", ("", "Experimental"))
    | ops(
        "SetStatsAggregatorDataset StatsAggregatorHandle StatsAggregatorSummary IteratorGetDevice", ("", "Experimental")
    )
    | ops("StatsAggregatorHandleV2 StatsAggregatorSetSummaryWriter SummaryWriter Print Timestamp")
    | ops("SeedGenerator RandomSeedGenerator MemoryCache", ("Anonymous", "Delete"))
    | ops("SeedGenerator MemoryCache IterationCounter", ("Dummy",))
    | ops("Iterator", ("Serialize", "Deserialize", "Delete"))
    | ops("IteratorToStringHandle IteratorGetModelProto DeleteMultiDeviceIterator")
    | ops("ToStringHandle FromStringHandle", ("MultiDeviceIterator",))
    | ops("GetSessionHandle GetSessionHandleV2 GetSessionTensor DeleteSessionTensor")
    | ops("AddSparseToTensorsMap AddManySparseToTensorsMap TakeManySparseFromTensorsMap")
    | ops("ResourceAccumulatorNumAccumulated ResourceAccumulatorSetGlobalStep Barrier FakeQueue")
    | ops("MutexV2 ConsumeMutexLock TemporaryVariable TensorArrayGradWithShape LookupTableRemoveV2")
    | ops("Empty DeepCopy GuaranteeConst DeviceIndex SyncDevice NonDeterministicInts StatelessRandomGetAlg")
    | ops("CustomAggregator CreateTRTResourceHandle GetCalibrationDataOp")
    | ops("AllCandidateSampler NegTrain RpcGetValue RpcCheckStatus DeleteRpcFutureResource")
    | ops("_DeviceArg _DeviceRetval _VarHandlesOp _ReadVariablesOp _ParallelConcatStart")
    | ops("_ScopedAllocator", suffixes=("", "Concat", "Split"))
    | ops("CreateEnsemble SerializeEnsemble DeserializeEnsemble UpdateEnsemble UpdateEnsembleV2", ("BoostedTrees",))
    | ops("Predict TrainingPredict CenterBias GetEnsembleStates ExampleDebugOutputs", ("BoostedTrees",))
    | ops("EnsembleResourceHandleOp CreateQuantileStreamResource FlushQuantileSummaries", ("BoostedTrees",))
    | ops("HandleOp AddSummaries Deserialize Flush GetBucketBoundaries", ("BoostedTreesQuantileStreamResource",))
    | ops("Ensemble QuantileStreamResource", ("IsBoostedTrees",), ("Initialized",))
) - IO_OPS.keys()


@cache
def is_unsorted(op: str) -> bool:
    """Whether a release of TensorFlow has a stateful op that is in neither list. It could then do anything.

    One with no kernel, as for a TPU, cannot run here.
    """
    if op in IO_OPS or op in HARMLESS or op in registry.custom_ops:  # the user chose to load those
        return False
    definition = registry.op_def(op)
    return definition is not None and definition.is_stateful and bool(registry.kernel_devices(op))


def io_op(op: str) -> IoOp | None:
    return IoOp(Access.WRITE, ()) if is_unsorted(op) else IO_OPS.get(op)


def may_idle(op: str) -> bool:
    """Whether an op can take long without using the processor, and still end by itself."""
    if op in traits.BLOCKING or op in PROTO_CODERS:
        return False
    if traits.handles_dataset(op):  # making a dataset is instant, and running one is not
        definition = registry.op_def(op)
        return definition is not None and not any(output.name == "handle" for output in definition.output_arg)
    is_iterator = traits.HANDLE_ROLES.get(op) is traits.Role.DRAIN or op == "OneShotIterator"
    return is_iterator or op in IO_OPS or op in registry.custom_ops
