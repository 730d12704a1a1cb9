"""The well-known packages that add ops to TensorFlow, and how to tell their ops."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Package:
    title: str
    #: Its name on PyPI, if it has one.
    distribution: str | None
    #: The starts of names that it has claimed.
    prefixes: tuple[str, ...]
    #: Its other ops, separated by spaces.
    ops: str = ""


_PACKAGES = (
    Package(
        title="TensorFlow Text",
        distribution="tensorflow-text",
        prefixes=("TFText>", "Sentencepiece"),
        ops=(
            "CaseFoldUTF8 ConstrainedSequence FastBertNormalize FastWordpieceTokenizeWithOffsets FindSourceOffsets "
            "MaxSpanningTree NormalizeUTF8 NormalizeUTF8WithOffsetsMap RegexSplitWithOffsets RougeL SentenceFragments "
            "SentenceFragmentsV2 SplitMergeTokenizeWithOffsets TokenizerFromLogits UnicodeScriptTokenizeWithOffsets "
            "WhitespaceTokenizeWithOffsets WordpieceTokenizeWithOffsets"
        ),
    ),
    Package(title="TensorFlow Decision Forests", distribution="tensorflow-decision-forests", prefixes=("SimpleML",)),
    Package(title="TensorFlow Addons", distribution="tensorflow-addons", prefixes=("Addons>",)),
    Package(title="TensorFlow I/O", distribution="tensorflow-io", prefixes=("IO>",)),
    Package(title="TensorFlow Recommenders Addons", distribution="tensorflow-recommenders-addons", prefixes=("TFRA>",)),
    Package(title="Horovod", distribution="horovod", prefixes=("Horovod",)),
    Package(
        title="tf.contrib",
        distribution=None,
        prefixes=("FertileStats", "DecisionTree", "StatsAccumulator"),
        ops=(
            "AdjustHsvInYiq BipartiteMatch DecodeAudio DecodeAudioV2 DecodeLibsvm DecodeVideo EncodeAudio "
            "EncodeAudioV2 FusedConv2DBiasActivation GatherTree GradientTreesPrediction ImageConnectedComponents "
            "ImageProjectiveTransform MaskedMatmul PeriodicResample PeriodicResampleOpGrad RangeDecode RangeEncode "
            "ReduceSliceMax ReduceSliceMin ReduceSliceProd ReduceSliceSum ReinterpretStringToFloat Resampler "
            "ResamplerGrad SingleImageRandomDotStereograms SkipGramGenerateCandidates SparseFeatureCross "
            "SparseFeatureCrossV2 TreePredictionsV4 TreeSerialize TreeDeserialize TreeSize CreateTreeVariable "
            "TreeIsInitializedOp WALSComputePartialLhsAndRhs ZeroInitializer ZeroVarInitializer"
        ),
    ),
)


def package_of(op: str) -> Package | None:
    """For an op that TensorFlow does not know."""
    return next((each for each in _PACKAGES if op.startswith(each.prefixes) or op in each.ops.split()), None)
