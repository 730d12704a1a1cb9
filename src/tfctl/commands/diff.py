from typing import Annotated

from tfctl.commands.flags.shared import VALUE_HELP, GraphFlags, Overwrite, Trust, feeds_from, refuse
from tfctl.commands.job import Job
from tfctl.commands.parsing import argument, option, switch
from tfctl.findings import usage

_RUN = "Comparing outputs"


def command(
    job: Job,
    a: Annotated[str, argument("A", "A graph, in any format that tfctl opens, or a checkpoint.")],
    b: Annotated[str, argument("B", "What to compare it with.")],
    *,
    run: Annotated[
        bool, switch("--run", "Run both on the same inputs. The exit code then depends only on the outputs.", _RUN)
    ] = False,
    feed: Annotated[list[str] | None, option("--feed", "NAME=VALUE", f"An input for both. {VALUE_HELP}", _RUN)] = None,
    fetch: Annotated[
        list[str] | None, option("--fetch", "TENSOR", "A tensor to compare. Default: every output.", _RUN)
    ] = None,
    signature: Annotated[
        str | None, option("--signature", "NAME", "The signature to run. Default: each that both have.", _RUN)
    ] = None,
    values_only: Annotated[
        bool, switch("--values-only", "Compare what both have, and let keys, dtypes and further outputs differ.", _RUN)
    ] = False,
    atol: Annotated[
        float | None,
        option("--atol", "X", "Absolute tolerance. Default: 1e-5, less for a tiny output, 0 for integers.", _RUN),
    ] = None,
    rtol: Annotated[
        float | None, option("--rtol", "X", "Tolerance relative to B's value. Default: 1e-5, 0 for integers.", _RUN)
    ] = None,
    seed: Annotated[int | None, option("--seed", "N", "The seed for the inputs. Default: 0.", _RUN, min=0)] = None,
    locate: Annotated[bool, switch("--locate", "Name the first tensor that differs, and the cause.", _RUN)] = False,
    repro: Annotated[
        str | None,
        option("--repro", "DIR", "Like --locate, and save that node of each model with its real inputs.", _RUN),
    ] = None,
    overwrite: Overwrite = False,
    trust: Trust = False,
    loading: GraphFlags,
) -> object:
    """Compare two graphs, what they compute, or two checkpoints.

    Exits with 0 if they are the same, and with 1 if not. It ignores the order of nodes, attributes that have their
    default value, and the savers and generated names of a TF2 export.

    \b
    Examples:
      tfctl diff old.pb new.pbtxt
      tfctl diff saved_model/ frozen.pb --run --atol 1e-4
      tfctl diff old_export/ new_export/ --run --locate
      tfctl diff run/model.ckpt-100 run/model.ckpt-200
    """
    job.allow(overwrite=overwrite, trust=trust)
    if not run:
        refuse("without --run", feed=feed, fetch=fetch, signature=signature, atol=atol, rtol=rtol, seed=seed)
        refuse("without --run", locate=locate, repro=repro, values_only=values_only)
    if not ((atol or 0) >= 0 and (rtol or 0) >= 0):
        raise usage("--atol and --rtol must be 0 or more")
    from tfctl.commands.views.differences import show_diff
    from tfctl.comparing.diff import DiffRequest, diff
    from tfctl.comparing.trial import TrialRequest

    trial = TrialRequest(
        feeds=feeds_from(job, feed),
        fetches=fetch or (),
        signature=signature,
        atol=atol,
        rtol=rtol,
        seed=seed or 0,
        values_only=values_only,
        locate=locate or repro is not None,
        repro=repro,
    )
    job.view = show_diff
    return diff(DiffRequest(a=a, b=b, loading=loading.options(), trial=trial if run else None), job.context)
