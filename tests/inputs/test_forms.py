"""Traces, folders and archives, as torch and other tools write them."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import zipfile

import pytest

from kernlint.inputs.read import read_inputs
from kernlint.inputs.streams import read_text
from tests.inputs.logs import (
    BACKWARD,
    FORMS,
    FORWARD,
    LOG,
    MODULES,
    assert_lines_point_at_the_text,
    each_line,
    logged,
    modules_of,
    on_rank,
    read,
    texts,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SAME_PROGRAM = [
    "cache_hit.log.xz",
    "all_logs.log.xz",
    "two_ranks.log.xz",
    "torch_trace.log.xz",
    "cache.tar.xz",
    "torch_compile_debug.tar.xz",
    "tlparse.tar.xz",
]


def code(text):
    return [line for line in text.split("\n") if not line.lstrip().startswith("#")]


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_inputs([str(folder)])


def unpack(name, folder):
    with tarfile.open(FORMS / name) as archive:
        return write(folder, {m.name: archive.extractfile(m).read() for m in archive if m.isfile()})


@pytest.mark.parametrize("name", SAME_PROGRAM)
def test_each_form_gives_the_same_code(tmp_path, name):
    expected = modules_of(read_text(FORMS / "cache_hit.log.xz"))
    readings = [read_inputs([str(FORMS / name)])] + ([unpack(name, tmp_path)] if ".tar" in name else [])
    for inputs in readings:
        assert list(map(code, texts(inputs))) == list(map(code, expected))
        assert inputs.skipped == inputs.empty == ()


def test_all_forms_together_give_each_graph_once():
    inputs = read_inputs([str(FORMS / name) for name in reversed(SAME_PROGRAM)])
    assert [(module.compile_id, module.ranks) for module in inputs.modules] == [("0/0", (0, 1))] * 2


def test_other_settings_give_other_graphs():
    names = ["cache_hit.log.xz", "max_autotune.log.xz", "benchmark_kernel.log.xz", "cpp_wrapper.log.xz"]
    inputs = read_inputs([str(FORMS / name) for name in names])
    assert (len(inputs.modules), inputs.skipped) == (7, ())


@pytest.mark.parametrize("name", ["benchmark_kernel.log.xz", "cpp_wrapper.log.xz"])
def test_unusual_wrappers_without_tags_or_checksums(tmp_path, name):
    modules = modules_of(read_text(FORMS / name))
    for content in (
        logged("DEBUG:", False, modules),
        logged("[__output_code] ", True, modules),
        "".join(modules),
    ):
        inputs = read(tmp_path, content)
        assert (texts(inputs), inputs.skipped) == (modules, ())


def test_a_trace_gives_rank_compile_id_and_lines(tmp_path):
    trace = read_text(FORMS / "torch_trace.log.xz").replace('"frame_id": 0', '"rank": 3, "frame_id": 2')
    for content in (trace, each_line(lambda _, line: f"[default3]:{line}", trace.splitlines())):
        inputs = read(tmp_path, content)
        assert [(module.compile_id, module.ranks) for module in inputs.modules] == [("2/0", (3,))] * 2
        assert_lines_point_at_the_text(inputs, content)


@pytest.mark.parametrize("margin", ["    ", "// "])
def test_aotinductor_kernels_come_out_of_their_comments(tmp_path, margin):
    name, kernel = re.search(r"(?s)(\w+) = (async_compile\.triton\(.*?'cuda'\)\n)", FORWARD).groups()
    comment = each_line(lambda _, line: margin + line if line else margin.rstrip(), kernel.splitlines())
    wrapper = "#include <a.h>\nvoid call(){\n    /*\n%s    */\n}\nvoid AOTInductorModel::run_impl(\n"
    log = logged("V0301 10:00:00.000000 7 a.py:1] [__output_code] ", modules=[wrapper % comment])
    log = log.replace("Output code: ", "AOT wrapper code: ")
    for inputs in (read(tmp_path, wrapper % comment, "model.wrapper.cpp"), read(tmp_path, log)):
        assert (texts(inputs), inputs.skipped) == ([wrapper % f"{name} = {kernel}"], ())


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, bz2.compress, zstd.compress])
def test_compression_is_known_by_content(tmp_path, compress):
    halves = LOG[:9000].encode(), LOG[9000:].encode()
    assert texts(read(tmp_path, b"".join(map(compress, halves)))) == MODULES
    (tmp_path / "config").write_bytes(compress("a = 'é'\r\n".encode("utf-16")))
    assert read_text(tmp_path / "config") == "a = 'é'\r\n"


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: gzip.compress(zipped(files))])
def test_archive_members_are_named_and_never_unpacked(tmp_path, pack):
    inner = tarred({"../up.log.gz": gzip.compress(LOG.encode())})
    inputs = read(tmp_path, pack({"noise": bytes(range(256)) * 9, "logs/inner.tar": inner}), "run")
    assert texts(inputs) == MODULES
    assert inputs.modules[0].path == f"{tmp_path}/run!logs/inner.tar!../up.log.gz"
    assert os.listdir(tmp_path) == ["run"]


def test_a_kernel_file_stays_unless_a_wrapper_defines_it(tmp_path):
    kernel = FORWARD[FORWARD.index("import triton", FORWARD.index("'''")) : FORWARD.index("''', device_str")]
    other = kernel.replace("xnumel = 139264", "xnumel = 139265")
    candidate = other.replace("'kernel_name': 'triton", "'kernel_name': 'Placeholder.DESCRIPTIVE_NAME")
    inputs = write(tmp_path, {"a.py": kernel, "b.py": FORWARD, "c.py": other, "d.py": candidate})
    assert texts(inputs) == [FORWARD, other]


def test_a_vllm_cache_takes_ranks_from_its_folders(tmp_path):
    files = {
        f"d4ec/rank_{rank}_0/inductor_cache/sy/c{rank}.py": "\n".join(on_rank(rank, "", FORWARD.splitlines()))
        for rank in (0, 1)
    }
    inputs = write(tmp_path, {**files, "d4ec/rank_0_0/computation_graph.py": "import torch\n"})
    assert [(module.text, module.ranks) for module in inputs.modules] == [(FORWARD, (0, 1))]


def test_forward_comes_before_backward_whatever_the_names(tmp_path):
    files = {"__compiled_fn_1 kernel 0.py": BACKWARD, "__compiled_fn_1 kernel 1.py": FORWARD}
    assert texts(write(tmp_path, files)) == MODULES


def test_links_that_loop_and_pipes_do_not_stop_a_folder(tmp_path):
    (tmp_path / "outside.py").write_text(BACKWARD)
    folder = tmp_path / "run"
    folder.mkdir()
    for name, target in {"here": ".", "up": "..", "self": "self", "gone": "nowhere"}.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    inputs = write(folder, {"output_code.py": FORWARD, ".git/x.py": BACKWARD})
    assert (texts(inputs), inputs.skipped) == ([FORWARD], ())
