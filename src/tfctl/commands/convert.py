from typing import Annotated

from tfctl.commands.flags import (
    OUTPUT,
    Checkpoint,
    GraphFlags,
    GraphPath,
    Init,
    Overwrite,
    Signature,
    names_from,
    refuse,
)
from tfctl.commands.job import Job
from tfctl.commands.parsing import option, switch
from tfctl.files.outputs import FileOutput, FolderOutput
from tfctl.findings import usage


def command(
    job: Job,
    graph: GraphPath,
    *,
    inputs: Annotated[
        list[str] | None, option("--inputs", "A,B", "Cut here: these tensors become placeholders.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        option("--outputs", "A,B", "Keep only what these need. Default: the signature's or the likely ones."),
    ] = None,
    freeze: Annotated[bool, switch("--freeze", "Fold the variables in as constants.")] = False,
    fix: Annotated[
        bool,
        switch(
            "--fix", "Mend reference ops on constants, stale colocation, unknown attributes and pins to absent devices."
        ),
    ] = False,
    output: Annotated[
        str, option("--output -o", "OUT", "The .pb or .pbtxt file, or the SavedModel's folder. Required.", OUTPUT)
    ],
    to: Annotated[
        str, option("--to", "FORMAT", "graphdef, or saved-model, which freezes any variables.", OUTPUT)
    ] = "graphdef",
    overwrite: Overwrite = False,
    signature: Signature = None,
    checkpoint: Checkpoint = None,
    init: Init = None,
    loading: GraphFlags,
) -> object:
    """Cut, freeze or mend a graph, or change its format.

    The result is imported before it is written.

    \b
    Examples:
      tfctl convert saved_model/ --freeze -o frozen.pb
      tfctl convert model.pb --inputs features --outputs probs -o head.pbtxt
      tfctl convert old.pb --fix --to saved-model -o serving/1
    """
    form = to.lower().replace("-", "").replace("_", "")
    if form not in ("graphdef", "savedmodel"):
        raise usage(
            f"--to: '{to}' is not graphdef or saved-model", "A name that ends in .pbtxt gives a text GraphDef.", "--to"
        )
    if not freeze and form == "graphdef":
        refuse("without --freeze", checkpoint=checkpoint, init=init)
    if output == "-" and (job.json or form == "savedmodel"):
        raise usage(
            "standard output cannot take a SavedModel, or both a graph and --json", "Name a file or folder.", "-o"
        )
    from tfctl.display.changes import show_conversion
    from tfctl.graphs.formats.write_saved_model import MARKERS
    from tfctl.tasks.convert import ConvertRequest, convert

    request = ConvertRequest(names_from(inputs), names_from(outputs), signature, freeze, checkpoint, init or (), fix)
    model = loading.load(job, graph, checkpoint)
    job.view = show_conversion
    if form == "savedmodel":
        return convert(model, request, job.context.files.writes(FolderOutput(output, overwrite, MARKERS)))
    return convert(model, request, job.context.files.writes(FileOutput(output)))
