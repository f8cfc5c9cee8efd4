"""Secrets stay out of what people attach to a bug report."""

from pathlib import Path

import pytest

from kernlint.probe.redaction import MASK, redact, redact_command, redact_comments
from tests.support import run_kernlint, torch_python

SECRET = "Zq81madeUpT0ken"
HUB_TOKEN = "hf_" + "aB3" * 12


@pytest.mark.parametrize(
    "text",
    [
        f"postgresql://trainer:{SECRET}@db.invalid/runs",
        f'login(token="{SECRET}")',
        f"curl -H 'Bearer {SECRET}'",
        f"os.environ['WANDB_API_KEY'] = '{SECRET}'",
        f"https://files.invalid/a?sig={SECRET}&part=1",
        f"API_TOKEN={SECRET} python train.py",
        f"load({HUB_TOKEN!r})",
    ],
)
def test_a_secret_is_known_by_its_form_or_its_name(text):
    assert redact(text) == text.replace(SECRET, MASK).replace(HUB_TOKEN, MASK)


@pytest.mark.parametrize(
    "text",
    [
        "attend(query, key=key, value=value)",
        'tokenizer(pad_token="<pad>")',
        "login(password=password)",
        "python train.py --max-tokens 4096 --key layers.0.weight",
        "HF_TOKEN=$TOKEN python train.py",
    ],
)
def test_ordinary_code_stays_as_it_is(text):
    assert redact(text) == text


def test_a_value_of_the_environment_or_the_command_is_hidden_wherever_it_shows(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "correct horse")
    assert redact("no answer for correct horse") == f"no answer for {MASK}"
    words = ["train.py", "--hf-token", SECRET, f"--name=run-{SECRET}"]
    assert redact_command(words) == ("train.py", "--hf-token", MASK, f"--name=run-{MASK}")


def test_generated_code_changes_only_in_its_comments():
    code = f"meta = {{'key': '{SECRET}'}}  # code: f(token='{SECRET}')"
    assert redact_comments(code) == f"meta = {{'key': '{SECRET}'}}  # code: f(token='{MASK}')"


@pytest.mark.torch
def test_no_line_guard_error_or_command_leaks_into_a_capture_or_a_report(monkeypatch):
    monkeypatch.setenv("API_TOKEN", f"{SECRET}1")
    Path("train.py").write_text(
        "import os, sys, torch\n"
        f"serve = torch.compile(lambda x, ticket, token='{HUB_TOKEN}': x + len(ticket))\n"
        "for request in range(10):\n"
        "    serve(torch.ones(8, device='cuda'), f\"{os.environ['API_TOKEN']}/{request}\")\n"
        "raise ConnectionError(f'refused {sys.argv[2]}')\n"
    )
    command = ["python", "train.py", "--password", f"{SECRET}2"]
    run_kernlint("capture", "--gpu", "h100", "--python", torch_python(), "-o", "run", "--", *command)
    report = run_kernlint("analyze", "run", "--notes", "--format", "json").stdout
    stored = "".join(path.read_text() for path in Path("run").rglob("*") if path.is_file())
    assert "recompile-limit" in report and f"refused {MASK}" in report
    assert not any(secret in report + stored for secret in (SECRET, HUB_TOKEN))
