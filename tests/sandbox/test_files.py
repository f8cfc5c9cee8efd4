"""A command in the sandbox changes no file, and sees what it would have seen without it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from kernlint.runtime.sandbox.calls import ARCHITECTURES, calls_on
from tests.sandbox.support import build, inside, state

SHOW = "find . -printf '%p %y %l\\n' | sort; find . -type f | sort | xargs -r tail -n +1"
PYTHON = """
import ctypes, multiprocessing, os, pathlib, shutil, socket, sqlite3, subprocess, tempfile
def attempt(action, *args):
    try:
        action(*args)
    except OSError as error:
        print(action.__name__, error.errno)
"""
STATIC = r"""
#include <stdio.h>
#include <sys/stat.h>
int main() {
    char line[99];
    struct stat status;
    FILE *file = fopen("log.txt", "a+");
    fputs("static\n", file), fclose(file);
    mkdir("made", 0777), rename("log.txt", "made/log.txt"), remove("best.pt");
    printf("%d %s", stat("best.pt", &status), fgets(line, 99, fopen("new", "r")));
}
"""
SHELL_CASES = [
    "echo new > best.pt; echo more >> log.txt; : > out/step-1/model.pt",
    "rm -rf out; mkdir -p out/step-1; echo new > out/step-1/other.pt",
    "mv out old; echo more >> old/step-1/model.pt; mv old/step-2 out; rm old/step-1/model.pt",
    "cp -a out copy; cp log.txt best.pt; chmod 600 log.txt; touch out/step-2/model.pt",
    "echo through > latest/model.pt; ln -sfn out/step-1 latest; echo again >> latest/model.pt",
    "ln best.pt hard.pt; echo more >> hard.pt; sed -i s/log/edited/ log.txt",
    "mkdir -p a/b; (cd a/b; echo deep > ../../best.pt; echo here > $(pwd -P)/c; cat ../../log.txt)",
    "tar cf all.tar out; rm -r out/*; tar xf all.tar; rm all.tar; truncate -s 2 best.pt; echo x > /dev/null",
    "echo new > new; ../static",
    "env -i /bin/sh -c 'rm best.pt; mkdir a; cd a; echo b > c; ls . ..'; LD_PRELOAD=libm.so.6 rm -r out",
    "echo 'echo ran $1' > s.sh; chmod +x s.sh; ./s.sh it; echo 'int main(){}' | cc -x c -; ./a.out; rm a.out",
    "mkfifo p; echo a > p & cat p; rm p; cat <(echo b); tee >(cat > d) <<< c > /dev/null; wait $!",
    "umask 027; mkdir m; : > m/f; chmod 700 best.pt; touch -d 2020-01-01 log.txt; stat -c '%a' m m/f best.pt",
    "touch -d 2020-01-01 log.txt; stat -c %Y log.txt; rm latest; mkdir latest; ls latest",
    "exec 3< out; rm /proc/self/fd/3/step-1/model.pt; echo a > /proc/self/cwd/best.pt",
    "exec 3< out; echo b >> /dev/fd/3/../log.txt",
]
PYTHON_CASES = [
    "open('new', 'w').write('new'); os.replace('best.pt', 'second.pt'); os.replace('new', 'best.pt')",
    "shutil.rmtree('out/step-1'); shutil.copytree('out', 'copy'); shutil.move('log.txt', 'copy')",
    "f = open('best.pt', 'r+'); f.write('B'); f.close(); attempt(open, 'log.txt', 'x')",
    "for call in (os.rmdir, os.unlink, os.mkdir): [attempt(call, p) for p in ('out', 'no/such', 'best.pt')]",
    "attempt(os.rename, 'out/step-1', 'out/step-2'); attempt(os.rename, 'missing', 'best.pt')",
    "os.unlink('out/step-1/model.pt'); os.removedirs('out/step-1'); attempt(open, 'out/step-1/a', 'w')",
    "d = tempfile.mkdtemp(dir='.'); pathlib.Path(d, 'a').write_text('a'); os.rename(d, 'out/step-3')",
    "c = sqlite3.connect('db'); c.execute('create table t(a)'); c.commit(); c.close(); os.remove('db')",
    "f = open('best.pt'); os.utime(f.fileno(), (5, 5)); os.fchmod(f.fileno(), 0o600); s = os.stat('best.pt');"
    "print(s.st_mtime, s.st_mode)",
    "os.setxattr('best.pt', 'user.a', b'b'); print(os.getxattr('best.pt', 'user.a'))",
    "action = (os.POSIX_SPAWN_OPEN, 1, 'log.txt', os.O_WRONLY | os.O_TRUNC, 0);"
    "os.waitpid(os.posix_spawnp('echo', ['echo', 'a'], {}, file_actions=[action]), 0)",
    "top = os.getcwd(); os.mkdir('a'); os.chdir('a'); print(os.path.relpath(os.getcwd(), top))",
    "subprocess.run('echo \"int f(){return 7;}\" | cc -shared -x c - -o f.so', shell=True);"
    "print(ctypes.CDLL('./f.so').f()); os.remove('f.so')",
    "f = os.open('out', os.O_TMPFILE | os.O_WRONLY); os.write(f, b'a');"
    "os.link(f'/proc/self/fd/{f}', 'named', src_dir_fd=f)",
    "m = multiprocessing.Manager(); d = m.dict(a=1); print(d['a'], multiprocessing.Pool(2).map(abs, [-1]))",
    "s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); socket.socket(socket.AF_UNIX).connect('s');"
    "attempt(socket.socket(socket.AF_UNIX).bind, 'best.pt'); os.remove('s')",
]


def make_project(name):
    for step in (1, 2):
        Path(name, f"out/step-{step}").mkdir(parents=True)
        Path(name, f"out/step-{step}/model.pt").write_text(f"weights {step}\n")
    Path(name, "best.pt").write_text("best\n")
    Path(name, "log.txt").write_text("log\n")
    Path(name, "latest").symlink_to("out/step-2")


@pytest.mark.parametrize("case", SHELL_CASES + PYTHON_CASES)
def test_the_program_sees_its_changes_and_none_is_made(case):
    Path("case.py").write_text(PYTHON + case)
    if "static" in case:
        build("static", STATIC, "-static")
    script = f"{case if case in SHELL_CASES else sys.executable + ' ../case.py'}; {SHOW}"
    for name in ("plain", "guarded"):
        make_project(name)
    before = state("guarded")
    plain = subprocess.check_output(["bash", "-ec", script], cwd="plain", stderr=subprocess.STDOUT, text=True)
    assert inside(script, "guarded")[:2] == (0, plain)
    assert state("guarded") == before


def test_what_was_withheld_is_named_and_a_writable_folder_is_written():
    make_project(".")
    Path("results").mkdir()
    Path("results/way-out").symlink_to("../log.txt")
    script = "echo a > best.pt; rm -r out/step-1; echo b > results/b; echo c > results/way-out; touch t; rm t"
    assert inside(f"{script}; : <> out/step-2/model.pt", writable=("results",)).withheld == [
        "files that the program saved were not written: best.pt, log.txt",
        "files that the program deleted or moved were left in place: out/step-1",
    ]
    assert (Path("results/b").read_text(), Path("log.txt").read_text()) == ("b\n", "log\n")


def test_a_writable_folder_takes_what_is_moved_in_and_loses_nothing_that_is_moved_out():
    make_project(".")
    script = (
        "mv out new/cache; echo a > a; mv a new/cache; ln best.pt new/cache/link; echo b >> new/cache/link"
    )
    assert inside(f"{script}; mv new/cache/a away", writable=("new/cache",)).status == 0
    assert Path("new/cache/step-1/model.pt").read_text() == Path("out/step-1/model.pt").read_text()
    assert (Path("new/cache/a").read_text(), Path("best.pt").read_text()) == ("a\n", "best\n")


def test_a_link_in_place_of_a_file_does_not_lead_to_the_file():
    make_project(".")
    assert inside("ln -sf /dev/null best.pt; echo a > best.pt; cat best.pt")[:2] == (0, "")
    assert Path("best.pt").read_text() == "best\n"


def test_shared_memory_is_the_runs_own_and_stays_in_memory():
    block = Path(f"/dev/shm/dataset-{os.getpid()}")
    block.write_text("tokens")
    try:
        ran = inside(f"cat {block}; rm {block}; echo a > {block}.new; stat -fc %T {block}.new")
        assert ran.output == "tokenstmpfs\n"
        assert [path.read_text() for path in block.parent.glob(f"{block.name}*")] == ["tokens"]
    finally:
        block.unlink()


def test_a_checkpoint_goes_to_a_disk_where_tmp_is_memory(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    assert inside("echo a > best.pt; stat -fc %T best.pt").output.strip() not in ("", "tmpfs")


def test_a_large_file_is_not_copied_to_be_moved_or_replaced():
    for name in ("a.pt", "b.pt"):
        Path(name).touch()
        os.truncate(name, 1 << 40)
    assert inside("mv a.pt old.pt; echo new > b.pt; stat -c %s old.pt b.pt").output == f"{1 << 40}\n4\n"


def test_a_pipe_that_was_there_is_not_written_to():
    os.mkfifo("to-uploader")
    assert "Permission denied" in inside("echo a > to-uploader").output


@pytest.mark.parametrize("machine", ARCHITECTURES)
def test_the_numbers_of_the_calls_are_the_kernels(machine):
    header = {"x86_64": "asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}[machine]
    calls = calls_on(machine).values()
    if machine == "x86_64" != os.uname().machine:
        header, calls = "asm/unistd.h", calls_on(os.uname().machine).values()
    wanted = "#define __ARCH_WANT_RENAMEAT\n#define __ARCH_WANT_NEW_STAT\n"
    source = f"{wanted}#include <{header}>\n" + " ".join(f"__NR_{call.name}" for call in calls)
    numbers = subprocess.check_output(["cc", "-E", "-P", "-"], input=source, text=True).split()
    assert numbers == [str(call.number) for call in calls]
