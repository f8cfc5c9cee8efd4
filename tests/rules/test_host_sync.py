from tests.generated import analyze_text, module_text, tensor
from tests.rules.support import only

RULE = "host-sync"


def test_waits_in_a_row_are_one_stall(tmp_path):
    inputs = dict.fromkeys("abc", tensor(1, dtype="int64"))
    call = "u0 = a.item()\nu1 = b.item()\nu2 = c.item()\nreturn ()"
    finding = only(RULE, analyze_text(tmp_path, module_text(call, inputs)))
    assert (finding.data["waits"], finding.data["stalls"]) == (3, 1)


def test_a_stall_in_a_long_graph_is_a_note(tmp_path):
    inputs = {"a": tensor(1, dtype="int64"), "x": tensor(32768, 32768)}
    call = "u0 = a.item()\nextern_kernels.mm(x, x, out=x)\nreturn (x, )"
    assert only(RULE, analyze_text(tmp_path, module_text(call, inputs))).severity == "note"
