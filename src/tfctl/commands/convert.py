from typing import Annotated

from tfctl.commands.flags.choices import GraphFormat
from tfctl.commands.flags.shared import (
    OUTPUT,
    SET_HELP,
    ByPosition,
    Checkpoint,
    GraphFlags,
    GraphOnly,
    GraphPath,
    Init,
    Overwrite,
    Signature,
    ToFormat,
    Trust,
    names_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.findings import usage


def command(
    job: Job,
    graph: GraphPath,
    *,
    inputs: Annotated[
        list[str] | None,
        option("--inputs", "A,B", "Cut here: these tensors become placeholders. NAME=TENSOR also renames one."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        option(
            "--outputs", "A,B", "Keep only what these need. NAME=TENSOR also renames one. Default: the signature's."
        ),
    ] = None,
    settings: Annotated[list[str] | None, option("--set", "NAME=VALUE", SET_HELP)] = None,
    freeze: Annotated[bool, switch("--freeze", "Fold the variables in as constants, and inline calls.")] = False,
    keep_functions: Annotated[bool, switch("--keep-functions", "Freeze without inlining.")] = False,
    inline: Annotated[bool, switch("--inline", "Replace calls by the nodes of their functions.")] = False,
    fix: Annotated[
        bool,
        switch(
            "--fix", "Mend reference ops on constants, stale colocation, unknown attributes and pins to absent devices."
        ),
    ] = False,
    output: Annotated[
        str, option("--output -o", "OUT", "The .pb or .pbtxt file, or the SavedModel's folder. Required.", OUTPUT)
    ],
    to: ToFormat = "graphdef",
    graph_only: GraphOnly = False,
    overwrite: Overwrite = False,
    signature: Signature = None,
    checkpoint: Checkpoint = None,
    init: Init = None,
    by_position: ByPosition = False,
    trust: Trust = False,
    loading: GraphFlags,
) -> object:
    """Cut, freeze or mend a graph, or change its format.

    It writes the result only if TensorFlow can import it.

    \b
    Examples:
      tfctl convert saved_model/ --freeze -o frozen.pb
      tfctl convert model.pb --inputs features --outputs probs -o head.pbtxt
      tfctl convert model.meta --freeze --set is_training=false -o frozen.pb
      tfctl convert old.pb --fix --to saved-model -o serving/1
    """
    job.allow(overwrite=overwrite, trust=trust, by_position=by_position)
    to_saved_model = GraphFormat.parse(to, "--to") is GraphFormat.SAVED_MODEL
    if freeze or to_saved_model:
        job.refuse(["--graph-only"], "when the weights are frozen in")
    else:
        refuse("without --freeze", checkpoint=checkpoint, init=init)
        job.refuse(["--keep-functions"], "without --freeze")
    if output == "-" and (job.json or to_saved_model):
        message = "standard output cannot take a SavedModel, or both a graph and --json"
        raise usage(message, "Name a file or folder.", "-o")
    if keep_functions:
        refuse("with --keep-functions", inline=inline)
    from tfctl.runtime import wheel

    wheel.preload("numpy")
    from tfctl.commands.views.conversion import show_conversion
    from tfctl.converting.convert import convert
    from tfctl.converting.options import ConvertRequest

    request = ConvertRequest(
        graph=graph,
        loading=loading.options(),
        output=output,
        to_saved_model=to_saved_model,
        graph_only=graph_only,
        inputs=names_from(inputs),
        outputs=names_from(outputs),
        settings=settings or (),
        signature=signature,
        freeze=freeze,
        checkpoint=checkpoint,
        init=init or (),
        fix=fix,
        inline=inline,
        keep_functions=keep_functions,
    )
    job.view = show_conversion
    return convert(request, job.context)
