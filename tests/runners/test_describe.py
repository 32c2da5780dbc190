import pytest
from PIL import Image

from glimpsegym.agents.heads import HEADS
from glimpsegym.agents.registry import AGENTS, RULES
from glimpsegym.envs import make_task
from glimpsegym.envs.own.settings import OwnSettings
from glimpsegym.envs.registry import TASKS
from glimpsegym.runners import describe, load_plugin
from glimpsegym.runners.describing import meanings, reference
from glimpsegym.runners.store.config import TrainSettings, resolve, split_overrides


def test_the_settings_page_is_current(root):
    page = (root / "docs/settings.md").read_text(encoding="utf-8")
    assert page == reference(), "python -m glimpsegym.runners.describing > docs/settings.md"


def test_every_setting_has_a_meaning():
    built_in = [
        names.find(name).Settings
        for names in (AGENTS, RULES, TASKS)
        for name in names
        if names.built_in(name)
    ]
    classes = [*built_in, *(head.Settings for head in HEADS.values()), OwnSettings, TrainSettings]
    assert not {f"{c.__qualname__}.{name}" for c in classes for name, text in meanings(c).items() if not text}


@pytest.mark.parametrize("agent", list(filter(AGENTS.built_in, AGENTS)))
@pytest.mark.parametrize("preset", ["small", "paper"])
def test_the_values_are_the_presets_and_can_be_typed_back(agent, preset):
    cls, shown = AGENTS.find(agent), describe(agent, preset=preset).settings
    task = make_task("captcha" if "text" in cls.recipes else "megapixel-mnist")
    typed = cls.Settings.parse("agent", split_overrides({k: s.value for k, s in shown.items()})["agent"])
    for name, value in resolve(cls, task, preset, {})[0]:
        assert getattr(typed, name) == value or getattr(typed, name) == pytest.approx(value, rel=1e-3)


def test_it_shows_the_settings_of_the_chosen_parts_alone_and_marks_unused_ones():
    pointer, gaussian = (
        describe("ram", settings={"agent.head": h}).settings for h in ("pointer", "gaussian")
    )
    assert (
        "agent.spread" in gaussian.keys() - pointer.keys()
        and "agent.keys" in pointer.keys() - gaussian.keys()
    )
    assert ["Unused" in shown["agent.entropy"].meaning for shown in (pointer, gaussian)] == [False, True]


def test_a_path_says_what_was_understood(cli, tmp_path):
    for number in range(40):
        (folder := tmp_path / "pets" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.effect_noise((16, 16), 60).save(folder / f"{number}.png")
    code, out, _ = cli("describe", "pets", "--set", "task.val_share=0.25")
    assert (
        code == 0
        and "cat" in out
        and ["task.val_share", "0.25"] in [line.split()[:2] for line in out.splitlines()]
    )


def test_rules_are_listed_and_described(cli):
    listed = cli("list")[1]
    assert "ppo" in RULES and all(f"  {name} " in listed for name in RULES)
    assert set(describe("ppo").settings) - set(describe("backprop").settings)


def test_new_writes_a_plug_in_and_never_overwrites(cli, tmp_path):
    assert cli("new", "my-ram", "--like", "ram")[:2] == (0, "my-ram.py\n")
    load_plugin(tmp_path / "my-ram.py")
    assert describe("my-ram").settings == describe("ram").settings
    del AGENTS["my-ram"]
    (tmp_path / "my-ram.py").write_text("mine")
    assert cli("new", "my-ram", "--like", "soft")[0] == 1 and (tmp_path / "my-ram.py").read_text() == "mine"
