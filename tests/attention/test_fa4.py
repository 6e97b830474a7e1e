"""The real flash-attn 4, on the null device."""

import pytest
from no_docker import H100

from imgbuild_forge.null_device import NullCard
from imgbuild_pod.checks.flash_attn_checks import archs_in

pytestmark = [pytest.mark.cuda, pytest.mark.full]

B200 = NullCard("NVIDIA B200", "sm100", 148, 178.3, 2048, 227)
RTX_5090 = NullCard("NVIDIA GeForce RTX 5090", "sm120", 170, 31.3, 1536, 99)


@pytest.mark.parametrize("card", [H100, B200, RTX_5090], ids=lambda card: card.arch)
def test_its_kernels_are_compiled_for_the_card_in_one_graph_and_then_never_again(
    nanochat_pod, fa4, null_device, project, card
):
    pod, device = nanochat_pod("fa4", fa4), card.environment(null_device, 1)
    run = pod.run("python train.py", attention="fa4")
    check = pod.warm(run, device, project.folder)
    assert (check.status, check.graphs) == ("pass", 2), check
    assert "flash-attn 4 hit and nothing was compiled" in check.message
    for way in ("fwd", "bwd"):  # one with a sliding window, and one without
        kernels = list(pod.cache.glob(f"cuda/extensions/flash-attn-4/*/{way}/*.o"))
        assert [archs_in(str(file)) for file in kernels] == [[int(card.arch[2:])]] * 2

    if card is H100:
        unsaved = pod.attempt(
            run, device, project.folder, FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED="0"
        )
        assert unsaved.coldness() == "compiled a kernel of flash-attn 4"


def test_a_program_that_calls_it_itself_is_warmed_with_no_settings(
    nanochat_pod, fa4, null_device, project
):
    """With no mask, its kernel for Blackwell is compiled for the card's number of SMs."""
    script = """
        import torch
        from flash_attn.cute import flash_attn_func
        flash_attn_func(*torch.ones(3, 8, 2048, 8, 64, dtype=torch.float16, device="cuda"))
    """
    project.write("own.py", script)
    pod = nanochat_pod("sdpa", fa4)
    check = pod.warm(pod.run("python own.py"), B200.environment(null_device, 1), project.folder)
    assert check.message.startswith("flash-attn 4 hit and nothing was compiled"), check
