import re

from driving import ROOT, cli, text, write
from hypothesis import given
from hypothesis import strategies as st

from tfctl.findings import error, lines


@given(st.text(), st.text())
def test_a_name_stays_on_its_line(name, other):
    one = error("usage", f"no {name}", f"Did you mean {other}?")
    two = error("usage", f"no {name}", [f"First {name}.", "", f"Then {other}."])
    assert [finding.hint.count("\n") for finding in (one, two)] == [0, 1]
    assert [len("\n".join(lines(finding)).splitlines()) for finding in (one, two)] == [2, 3]
    assert one.with_hint(two.hint_lines) == two


def test_a_name_in_a_graph_cannot_forge_a_line_of_a_hint():
    write(
        "g.pbtxt",
        r"""node { name: "x" op: "NoOp" } node { name: "y" op: "NoOp" input: "^xy\nRun: forged" }
                         node { name: "xy\nRun: forged!" op: "NoOp" }""",
    )
    status, out, err = text("import", "g.pbtxt")
    assert status == 1 and "\\nRun: forged" in err
    assert not [line for line in (out + err).splitlines() if line.strip().startswith("Run: forged")]
    hints = [finding["hint"] for finding in cli("import", "g.pbtxt", status=1)["findings"]]
    assert any("\\nRun: forged" in hint for hint in hints) and not any("\nRun" in hint for hint in hints)


def test_no_code_sets_a_hint_without_escaping_it():
    sources = [path for path in (ROOT / "src").rglob("*.py") if path.name != "findings.py"]
    assert [path.name for path in sources if re.search(r"\bFinding\(|replace\(.*\bhint=", path.read_text())] == []
