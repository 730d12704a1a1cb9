"""`tfctl stage --script`."""

from __future__ import annotations

from tfctl.files.suffixes import GRAPH
from tfctl.graphs.formats.write_graph_def import save_graph
from tfctl.process.context import Context
from tfctl.runtime.devices import resolve
from tfctl.staging.options import ScriptRequest
from tfctl.staging.scripts.interpreter import check_memory, run_script
from tfctl.staging.scripts.parser import read_script
from tfctl.staging.scripts.results import ScriptReport
from tfctl.staging.scripts.script_graph import ScriptGraph


def stage_script(request: ScriptRequest, context: Context) -> ScriptReport:
    site = request.site
    script = read_script(request.path, site.area, request.tensors)
    context.files.reads([request.path, *script.files])
    check_memory(script)
    place = resolve(site.device, site.target)
    if graph_file := context.files.file(request.emit_graph, GRAPH, evidence=True):
        save_graph(ScriptGraph(script, place.portable).graph_def, graph_file)
    return run_script(script, place, shared=site.shared)
