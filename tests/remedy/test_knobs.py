import json
import subprocess

import pytest

from kernlint.inductor import settings
from kernlint.inductor.settings import MODES
from kernlint.model.device import Release
from kernlint.remedy import knobs
from tests.support import torch_python

# Each variable that the table names is then set, to show that torch reads it for that setting.
DESCRIBE_CONFIG = """
import importlib.util, json, os, sys, torch._inductor as inductor, torch._functorch.config as functorch
from torch._inductor import config
def numbers(module):
    return {k: v for k, v in module.get_config_copy().items() if isinstance(v, (int, float, type(None)))}
def under(variable, value):
    os.environ[variable] = str(int(value))
    sys.modules[config.__name__] = fresh = importlib.util.module_from_spec(config.__spec__)
    config.__spec__.loader.exec_module(fresh)
    del os.environ[variable]
    return fresh
unset = {k: v for k, v in vars(config).items() if k.startswith("_realize")}
values = {config.__name__: numbers(config) | unset, functorch.__name__: numbers(functorch)}
modes, wanted = inductor.list_mode_options(), json.loads(sys.argv[1])
print(json.dumps([values, {name: getattr(under(*pair), name) for name, pair in wanted.items()}, modes]))
"""


def release(oldest, newest=None):
    return Release((2, oldest), (2, newest or oldest))


def test_a_setting_is_available_only_if_the_whole_span_has_it():
    assert settings.available(settings.MAX_READS, release(13, 14))
    assert not settings.available(settings.MAX_READS, release(12, 13))
    assert not settings.available("no_such_setting", release(16))


def test_an_offer_is_a_remedy_or_the_reason_against_it():
    remedy = knobs.offer({settings.MAX_READS: 8}, "split it", release(13))
    assert (remedy.kind, remedy.options) == ("option", {settings.MAX_READS: 8})
    assert "first pair" in remedy.caveat
    reason = knobs.offer({settings.MAX_READS: 8}, "split it", release(11))
    assert reason == "mix_order_reduction_max_reads needs torch 2.13; this dump is from 2.11"
    assert "--torch" in knobs.offer({settings.MAX_READS: 8}, "split it", release(12, 13))


def test_a_variable_may_be_younger_than_its_setting():
    assert settings.variable("split_reductions", release(9)) is None
    assert settings.variable("split_reductions", release(10)) == "TORCHINDUCTOR_SPLIT_REDUCTIONS"


@pytest.mark.torch
@pytest.mark.parametrize("minor", [11, 16])
def test_the_table_is_what_torch_has(minor):
    torch = release(minor)
    flipped = {
        name: (variable, not settings.default(name, torch) if isinstance(knob.default, bool) else 3)
        for name, knob in settings.SETTINGS.items()
        if (variable := settings.variable(name, torch))
    }
    command = [torch_python(f"2.{minor}"), "-c", DESCRIBE_CONFIG, json.dumps(flipped)]
    configs, read, modes = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for name, knob in settings.SETTINGS.items():
        values = configs[knob.config]
        assert settings.available(name, torch) == (name in values), name
        if name in values:
            in_force = values.get(f"_{name}_default") if values[name] is None else values[name]
            assert settings.default(name, torch) == in_force, name
    assert read == {name: value for name, (_, value) in flipped.items()}
    assert all(modes[mode or "default"] == options for mode, options in MODES.items())
