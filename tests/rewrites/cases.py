"""For checks that compare one function at a time, with and without a rewrite."""

from harness import DEVICE, NARROW, assert_as_exact, left_alone, rewriting, rewritten, torch  # isort: skip

from torch._dynamo.utils import counters
from torch.fx.experimental import _config as shape_config


def floats(*shape, dtype=torch.float32, trained=True):
    return torch.randn(*shape).to(DEVICE, dtype).requires_grad_(trained)


def integers(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, dtype=dtype).to(DEVICE)


def under_autocast(function):
    def call(*inputs):
        is_exact = any(getattr(each, "dtype", None) == torch.float64 for each in inputs)
        with torch.autocast(DEVICE, NARROW, enabled=not is_exact):
            return function(*inputs)

    return call


def assert_rewritten(name, words, function, *inputs, count=1, **options):
    with rewriting(name, **options) as sites:
        assert_as_exact(function, torch.compile(function, fullgraph=True), *inputs)
    assert [words in summary for summary in rewritten(sites)] == [True] * count, (words, sites)


def assert_one_graph(name, words, function, batches, **options):
    """All sizes run through the one graph that the first of them compiled."""
    counters.clear()
    with rewriting(name, **options) as sites, shape_config.patch(use_duck_shape=False):
        compiled = torch.compile(function, fullgraph=True, dynamic=True)
        for inputs in batches:
            assert_as_exact(function, compiled, *inputs)
    assert counters["stats"]["unique_graphs"] == 1, counters["stats"]
    assert any(words in summary for summary in rewritten(sites)), (words, sites)


def sites_of(name, function, *inputs, any_size=True):
    """The sites that were rewritten and those that were not. Nothing runs, so the inputs may be large."""
    from torch._inductor import compile_fx

    with rewriting(name, any_size=any_size) as sites:
        spy = compile_fx._maybe_wrap_and_compile_fx_main

        def stop(module, *_, **__):
            sites.extend(module.meta["kernlint_sites"])
            outputs = module.graph.output_node().args[0]
            return lambda *_: [None] * len(outputs)

        compile_fx._maybe_wrap_and_compile_fx_main = stop
        try:
            torch.compile(function, fullgraph=True)(*inputs)
        finally:
            compile_fx._maybe_wrap_and_compile_fx_main = spy
    return rewritten(sites), left_alone(sites)


def unfilled(*shape, dtype=torch.bfloat16, trained=True):
    """For `sites_of`. Its memory is never touched."""
    return torch.empty(*shape, dtype=dtype, device=DEVICE).requires_grad_(trained and dtype.is_floating_point)
