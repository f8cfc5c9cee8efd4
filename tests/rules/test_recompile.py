import re

import kernlint
from tests.generated import analyze_text, copy, empty, module_text, tensor
from tests.rules.support import findings, only
from tests.support import dump, dump_text

RULE = "recompile"


def cache_folder(folder, lengths):
    """Bare modules, as Inductor's cache holds them, with no compile ids."""
    for length in lengths:
        call = f"buf0 = {empty(length)}\ntriton_poi_0.run(x, buf0, {length}, stream=stream0)\nreturn (buf0, )"
        text = module_text(call, {"x": tensor(length)}, [copy("triton_poi_0", elements=length)])
        (folder / f"c{length}.py").write_text(text)
    return kernlint.analyze(folder)


def test_it_names_the_dimension_that_changes():
    finding = only(RULE, "recompiles")
    assert (finding.severity, len(finding.occurrences)) == ("note", 6)
    assert finding.details[0] == "dimension 0 of arg0_1 is 1000, 1200, 1400, 1600, 1800, 2000"
    assert "mark_dynamic(x, 0)" in finding.remedies[0].summary


def test_without_compile_ids_it_is_less_sure(tmp_path):
    assert only(RULE, cache_folder(tmp_path, (100, 200, 300))).confidence == "low"


def test_powers_of_two_are_buckets_until_they_reach_dynamos_limit(tmp_path):
    assert findings(RULE, cache_folder(tmp_path, (16, 32, 64, 128))) == []
    assert "stops at 8" in only(RULE, cache_folder(tmp_path, (256, 512, 1024, 2048))).details[-1]


def test_different_functions_are_not_recompilations(tmp_path):
    text = re.sub(r"\[0/(\d)\]", r"[\1/0]", dump_text("recompiles"))
    assert findings(RULE, analyze_text(tmp_path, text)) == []


def test_several_runs_of_one_program_are_not_recompilations():
    report = kernlint.analyze(
        *(dump(f"rmsnorm_{width}") for width in (512, 2048, 8192)), dump("tall_rmsnorm_4096")
    )
    assert findings(RULE, report) == []
