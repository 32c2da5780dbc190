import shutil

import pytest
import torch
from PIL import Image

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
    ("train soft captcha --set agent.widths=", "agent.widths"),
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
    ("compare --agents ram:spread=0.1/0.2", "agent.spread does nothing"),
    ("compare --agents ram:head=pointer/gaussian:spread=0.1/0.2", "agent.spread does nothing"),
    ("train ram captcha --from nowhere", "run.json is missing"),
    ("predict nowhere x.png --csv --json", "not both"),
    ("describe carm", "did you mean 'cram'"),
    ("describe captcha ram", "name the agent first"),
    ("new ram --like ram", "built-in agent"),
    ("new ../mine --like ram", "cannot be a name"),
    ("new mine --like carm", "did you mean 'cram'"),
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
    code, _, err = cli("predict", captcha_run.path, "x.png", "--device", "cpu")
    device, error = err.splitlines()
    assert (code, error) == (1, "error: cannot read x.png: not an image") and "cpu" in device.lower()


def test_a_dry_run_spells_out_control_characters(cli, tmp_path):
    for number in range(40):
        (folder := tmp_path / "a\x1b[2J" / "xy"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 60).save(folder / f"{number}.png")
    code, out, err = cli("compare", "a\x1b[2J", "captcha", "--set", "train.test_scenes=4", "--dry-run")
    assert code == 0 and "cnn on a\\x1b[2J" in out and "\x1b" not in out + err


def test_a_damaged_run_is_named_and_the_rest_are_reported(cli, captcha_run, tmp_path):
    for name in ("whole", "damaged"):
        shutil.copytree(captcha_run.path, tmp_path / "study" / name)
    (tmp_path / "study/damaged/metrics.json").write_text("{")
    code, out, err = cli("report", "study")
    assert code == 1 and "soft" in out and "metrics.json is damaged" in out + err


@pytest.mark.slow
def test_export_writes_into_the_run_folder(cli, captcha_run, tmp_path):
    shutil.copytree(captcha_run.path, tmp_path / "run")
    code, out, _ = cli("export", "run")
    assert code == 0 and (tmp_path / out.strip()).samefile(tmp_path / "run/model.onnx")
