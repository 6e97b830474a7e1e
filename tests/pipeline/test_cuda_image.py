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


@pytest.fixture(scope="module")
def result(engine):
    built = Project(ROOT).run("--only", "llm-py311-cu121", "--json")
    if built.cell["status"] == "tagged":
        pytest.skip("this machine has the cell's card")
    return built


def test_the_fine_tuning_cell_works_offline_and_is_not_tagged_without_its_card(result):
    assert (result.status, result.cell["status"], result.cell["tags"]) == (3, "unverified", [])
    assert result.cell["stages"][-1]["name"] == "verify"
    assert result.cell["digest"] not in tags_of("imgbuild").values()

    ran = docker("run", "--rm", "--network=none", result.cell["image"], "python", "-c", FINE_TUNING)
    assert ran.stdout.splitlines()[-1:] == ["(1, 4, 64)"], ran.stderr


def test_a_cuda_image_with_no_gpu_refuses_to_train(result):
    inside = ("run", "--rm", "--network=none", result.cell["image"], "imgbuild")
    doctor = docker(*inside, "doctor")
    assert doctor.returncode == 1
    assert "torch sees no GPU" in doctor.stdout
    run = docker(*inside, "run", "--", "echo", "trained")
    assert (run.returncode, run.stdout) == (1, "")
    assert "not started, because of: gpu" in run.stderr
