import pytest
from support import ROOT, Project, docker, tags_of

pytestmark = [pytest.mark.engine, pytest.mark.full]

FINE_TUNING = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from trl import SFTTrainer

config = LlamaConfig(
    vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
print(tuple(LlamaForCausalLM(config)(torch.ones(1, 4, dtype=torch.long)).logits.shape))
"""


def test_the_fine_tuning_cell_works_offline_and_is_tagged_only_on_its_card(engine):
    before = tags_of("imgbuild")
    result = Project(ROOT).run("--only", "llm-py311-cu121", "--json")
    if result.cell["status"] == "tagged":
        pytest.skip("this machine has the cell's card")
    assert (result.status, result.cell["status"], result.cell["tags"]) == (3, "unverified", [])
    assert result.cell["stages"][-1]["name"] == "verify"
    assert tags_of("imgbuild") == before

    ran = docker("run", "--rm", "--network=none", result.cell["image"], "python", "-c", FINE_TUNING)
    assert ran.stdout.splitlines()[-1:] == ["(1, 4, 64)"], ran.stderr
