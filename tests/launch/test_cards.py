import pytest

from kernlint.analysis.cards import CARDS, card_for, find_card
from kernlint.errors import KernlintError
from kernlint.model.device import Device


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("h100", "h100"),
        ("H100 SXM", "h100"),
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("H100_PCIe", "h100-pcie"),
        ("4090", "rtx4090"),
        ("GeForce RTX 5090", "rtx5090"),
        ("Tesla T4", "t4"),
    ],
)
def test_a_card_is_found_in_any_spelling(spelling, name):
    assert find_card(spelling).name == name


def test_every_card_is_found_by_both_its_names():
    for card in CARDS.values():
        assert find_card(card.name) == find_card(card.product) == card
        assert card_for(card.as_device(), card.product) == card


@pytest.mark.parametrize("name", ["h10O", "", "nvidia", "mi300x"])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(KernlintError, match="Known cards: t4, .*h100"):
        find_card(name)


def test_cards_that_look_alike_give_the_fastest_and_say_so():
    card = card_for(Device("cuda", 90, 132))
    assert card.name == "h200"
    assert {"h100", "h200"} <= set(card.assumed_among)
    assert not card_for(Device("cuda", 90, 114)).assumed


def test_an_unlisted_card_has_limits_and_no_rates():
    card = card_for(Device("cuda", 89, 24))
    assert (card.sms, card.threads_per_sm, card.shared_per_block_optin) == (24, 1536, 101376)
    assert card.bandwidth is card.half_flops is card.memory_bytes is None


def test_a_partition_does_not_get_the_whole_cards_rates():
    assert card_for(Device("cuda", 80, 14), "NVIDIA A100-SXM4-40GB").bandwidth is None


@pytest.mark.parametrize(
    "device",
    [Device("hip", "gfx90a", 104), Device("xpu"), Device("cpu"), Device("cuda"), Device("cuda", 35), None],
)
def test_other_devices_have_no_card(device):
    assert card_for(device) is None
