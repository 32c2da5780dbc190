import pytest
import torch

MISTAKES = [
    ("train carm captcha", "unknown agent 'carm': did you mean 'cram'"),
    ("train ram capcha", "did you mean 'captcha'"),
    ("train ram no/such/folder", "does not exist"),
    ("train ram captcha --set agent.glimpses=0", "agent.glimpses=0 is not possible"),
    ("train ram captcha --set agent.glimpse=2", "did you mean 'agent.glimpses'"),
    ("train ram captcha --set train.rate=-1", "train.rate=-1"),
    ("train ram captcha --set train.rate=nan", "train.rate=nan"),
    ("train ram captcha --set glimpses=2", "starts with agent."),
    ("train ram captcha --set agent.glimpses", "NAME=VALUE"),
    ("train ram captcha --set task.min_length=9", "above task.max_length"),
    ("train ram cluttered-mnist --set task.size=5000", "task.size=5000"),
    ("train cnn captcha --set agent.widths=", "agent.widths"),
    ("train soft captcha --set agent.kernels=4", "odd"),
    ("train ram captcha --steps 0", "above zero"),
    ("train ram captcha --steps 5 --minutes 1", "not both"),
    ("train ram captcha --seed -1", "seed"),
    ("train ram captcha --preset big", "unknown preset"),
    ("train ram captcha --device tpu", "unknown device"),
    (f"train ram captcha --device cuda:{torch.cuda.device_count()}", "--device cpu"),
    ("train crop captcha-stock", "needs the true boxes"),
    ("compare --agents soft,ram --set agent.nonsense=1", "unknown setting"),
    ("compare --agents soft:glimpses=2", "unknown setting"),
    ("compare --agents ram:glimpses", "NAME=VALUE"),
    ("compare --agents ram:glimpses=2/0", "agent.glimpses=0"),
    ("compare --seeds 0", "--seeds"),
    ("compare --jobs 0", "--jobs"),
    ("evaluate nowhere", "run.json is missing"),
    ("report .", "no finished runs"),
    ("--plugin gone.py list", "gone.py"),
]


@pytest.mark.parametrize(("words", "message"), MISTAKES)
def test_a_mistake_is_refused_in_a_line_or_two_before_any_work(words, message, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GLIMPSEGYM_DATA", str(tmp_path / "data"))
    code, out, err = cli(*words.split())
    assert (code, out) == (1, "") and message in err and len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


def test_results_go_to_stdout_and_progress_to_stderr(cli, tmp_path):
    words = ["train", "scout", "captcha", "--steps", "2", "--set", "task.scenes=8"]
    code, out, err = cli(*words)
    assert code == 0 and out.startswith("sequence_accuracy") and "step 2" in err
    assert cli(*words)[0] == 0
    assert sorted(run.name for run in (tmp_path / "runs").iterdir()) == ["scout-captcha", "scout-captcha-2"]


def test_an_unreadable_image_is_named(cli, captcha_run, tmp_path):
    (tmp_path / "x.png").write_text("text")
    assert cli("predict", captcha_run.path, "x.png")[::2] == (1, "error: cannot read x.png: not an image\n")
