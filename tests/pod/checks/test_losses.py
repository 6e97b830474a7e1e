import pytest

from imgbuild_pod.checks import losses


@pytest.mark.parametrize(
    "form",
    [
        "loss {}",
        "loss/train: {}",
        "train/loss={} lr=0.1",
        "loss is {}",
        "Loss was {} at step 3",
        "loss: [{}]",
        "{{'loss': np.float32({}), 'epoch': 3}}",
        '{{"eval_loss": "{}", "epoch": 3}}',
        "loss: tensor([{}], grad_fn=<MeanBackward0>)",
        "loss: \x1b[31m{}\x1b[0m",
        "\x1b[1mloss\x1b(B\x1b[m: {}",
        "Loss (avg): {}",
        "loss_fp32: {}, step: 3",
        "loss2 -> {}",
        "3/10 [00:01<00:03, 2.1it/s, loss={}, v_num=0]",
        "| step | loss | lr |\n|---|---|---|\n| 1 | {} | 0.1 |",
        "Step\tTraining Loss\n1\t{}",
        "      Epoch    GPU_mem   box_loss\n       1/10      2.1G     {}",
        "step,loss\n1,{}",
    ],
)
@pytest.mark.parametrize("loss", ["nan", "NaN", "-inf", "2.5e-3", "3"])
def test_a_loss_is_found_however_it_is_printed(form, loss):
    assert losses.find(form.format(loss).splitlines()) == [loss]


def test_every_loss_in_a_list_is_found():
    assert losses.find(["losses: [np.float64(2.5), np.float64(nan)]"]) == ["2.5", "nan"]


@pytest.mark.parametrize(
    "line",
    [
        "loss_scale: inf",
        "loss scale: 65536",
        "aux_loss_weight=0.01",
        "loss info follows",
        "loss nanochat",
        "lossless: 1",
        "torch/nn/modules/loss.py:535: UserWarning: sizes differ",
        "using loss_fp32",
        "computing the loss\nit took 3.2",
        "triton_red_fused_nll_loss" + "_add" * 60 + " is compiled",
    ],
)
def test_other_numbers_are_not_taken_for_one(line):
    assert losses.find(line.splitlines()) == []


def test_a_named_pattern_sees_no_colours():
    assert losses.find(["nll=\x1b[31mnan\x1b[0m"], r"nll=(\S+)") == ["nan"]
