"""The report in a browser, as a user meets it."""

import json
import shlex
import shutil
from itertools import pairwise

import pytest
import torch
from safetensors.torch import load_file

from glimpsegym.envs import from_tensors
from glimpsegym.runners import Study, report, stress, train

pytestmark = pytest.mark.slow
sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
expect = sync_api.expect


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens a folder's report offline. Any error, or any request beyond the page, fails the test."""
    trouble, pages = [], []

    def open_page(folder, width=1280, scheme="light"):
        page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}, offline=True)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda sent: sent.url.startswith(("data:", "file:")) or trouble.append(sent.url))
        page.goto((folder / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def scene_shown(page):
    return page.locator("[name=scene]").input_value(), page.locator(".scene").first.get_attribute("href")


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_it_works_by_keyboard_and_keeps_names_as_text(study, visit, scheme, width):
    page = visit(study, width, scheme)
    page.get_by_role("button", name="FLOPs").press("Enter")
    by_cost = [
        result["agent"] for result in sorted(Study(study).results, key=lambda result: -result["flops"])
    ]
    assert [cell.split()[-1] for cell in page.locator(".results tbody th").all_inner_texts()] == by_cost
    assert "↕" in page.evaluate("getComputedStyle(document.querySelector('th button'), '::after').content")

    page.locator(".players").click()
    page.keyboard.press("ArrowLeft")
    assert page.locator("output").inner_text().startswith("1 of")
    before = scene_shown(page)
    page.locator("[name=scene]").press("ArrowRight")
    assert page.locator("output").inner_text().startswith("2 of") and scene_shown(page) == before
    assert page.locator("b").count() == 0 and "<b>x</b>" in page.locator(".recalls").inner_text()
    white = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert white == (scheme == "light")


def test_a_phone_shows_the_agents_together_with_their_controls_and_names(study, visit):
    page = visit(study, 390)
    page.locator(".player").last.evaluate("node => node.scrollIntoView({block: 'end'})")
    for player in page.locator(".player").all():
        expect(player).to_be_in_viewport(ratio=0.99)
    page.locator(".player").last.evaluate("node => node.scrollIntoView()")
    expect(page.locator("[name=step]")).to_be_in_viewport(ratio=0.99)
    name = page.locator(".results tbody th").first
    name.scroll_into_view_if_needed()
    page.locator(".scroll").first.evaluate("node => node.scrollLeft = 9999")
    expect(name).to_be_in_viewport(ratio=0.99)


def test_back_and_the_filter_keep_the_scene(study, visit):
    page = visit(study)
    page.locator("[name=filter]").select_option("wrong")
    page.locator("[name=scene]").select_option(index=3)
    chosen = scene_shown(page)
    page.locator("[name=filter]").select_option("all")
    assert scene_shown(page) == chosen
    page.goto((study / "glimpses.png").as_uri())
    page.go_back()
    assert scene_shown(page) == chosen


def test_play_goes_on_from_a_pause_and_ends_on_the_true_label(study, visit):
    page = visit(study)
    page.clock.install()
    page.clock.pause_at(2e9)
    page.locator("[name=filter]").select_option("wrong")
    page.locator("[name=step]").press("Home")
    play, step = page.locator("[name=play]"), page.locator("output")
    play.click()
    page.clock.run_for(750)
    play.click()
    play.click()
    assert step.inner_text().startswith("2 of")
    page.clock.run_for(20_000)
    assert play.inner_text() == "Play" and all(
        "%)" in text for text in page.locator(".player p").all_inner_texts()
    )
    label = page.locator("[name=scene] :checked").inner_text().partition(": ")[2]
    assert page.locator(".player .wrong").first.inner_text().endswith(f"truly {label}")


def test_thirty_rows_with_a_failed_run_and_a_damaged_one(clone, tmp_path, visit):
    for steps in range(30):
        clone("ram", [0.9], steps=steps + 1)
    (clone("cnn", [0.9])[0] / "metrics.json").write_text("{")
    report(tmp_path, {"soft, seed 1": "the loss became NaN"})
    page = visit(tmp_path, 390)
    assert "soft, seed 1 failed" in (header := page.locator("header").inner_text()) and "is damaged" in header
    assert page.locator(".results tbody tr").count() == page.locator(".player").count() == 30
    keys = page.locator(".legend button")
    assert (
        len(set(keys.locator("path").evaluate_all("all => all.map(one => one.getAttribute('stroke'))"))) == 30
    )
    keys.nth(7).click()
    clear = page.locator("[data-row]:not(.faint)").evaluate_all("all => all.map(one => one.dataset.row)")
    assert set(clear) == {"7"}

    chosen = scene_shown(page)
    page.locator("[name=filter]").select_option("disagree")  # they are copies, so they never do
    assert (
        "no such scene" in page.locator(".players").inner_text() and page.locator("[name=play]").is_disabled()
    )
    page.locator("[name=filter]").select_option("all")
    assert scene_shown(page) == chosen


def test_two_tasks_of_text_and_of_photos_without_boxes(tmp_path, visit):
    train("ram", "captcha", steps=1, out=tmp_path / "text", settings={"task.scenes": 8})
    images = (
        torch.randint(256, (12, 3, 16, 20), dtype=torch.uint8)
        .repeat_interleave(20, 2)
        .repeat_interleave(20, 3)
    )
    photos = from_tensors(images, ["day", "night"] * 6, name="photos", settings={"symbol": "16x16"})
    train(
        "ram",
        photos,
        steps=1,
        out=tmp_path / "photos",
        settings={"train.batch_size": 2},
    )
    report(tmp_path)
    page = visit(tmp_path)
    text, photo = page.locator("section").all()
    page.get_by_role("link", name="captcha").click()
    text.locator("[name=step]").press("End")
    assert (
        text.locator("mark").count() > 0 and "on 8 validation scenes" in text.locator(".charts").inner_text()
    )
    assert "has no boxes" in photo.inner_text() and text.locator(".looking").count() == 1
    assert "haze" not in (key := photo.inner_text()) and "numbered boxes" in key and "dashed boxes" not in key
    photo.locator("[name=step]").press("Home")
    assert photo.locator(".player text").count() <= 1
    photo.locator("[name=step]").press("End")
    numbers = photo.locator(".player text").all_text_contents()
    assert numbers and numbers == photo.locator(".saw span").all_text_contents()


def test_a_mistake_opens_on_its_last_step_and_names_who_was_wrong(study, visit):
    page = visit(study)
    page.locator("[name=step]").press("Home")
    page.locator("[name=filter]").select_option("wrong")
    for index in (0, 2):
        page.locator("[name=scene]").select_option(index=index)
        step, _, last = page.locator("output").inner_text().split()
        wrong = page.locator(".player:has(.wrong) figcaption").all_inner_texts()
        assert step == last and page.locator(".culprits").inner_text() == f"Wrong here: {', '.join(wrong)}"


def test_on_a_phone_focus_stays_in_sight_and_the_arrows_scroll_a_table(study, visit):
    page = visit(study, 390)
    buttons, step = page.locator(".results th button"), page.locator("output").inner_text()
    buttons.last.focus()
    for _ in range(buttons.count() - 2):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(
            """() => {
                const { left, right, top, bottom } = document.activeElement.getBoundingClientRect();
                const at = (x) => document.elementFromPoint(x, (top + bottom) / 2) === document.activeElement;
                return at(left + 2) && at(right - 2);
            }"""
        )
    page.locator(".replay").evaluate("node => node.scrollIntoView({block: 'end'})")
    buttons.nth(1).focus()
    page.keyboard.press("ArrowRight")
    page.wait_for_function("() => document.querySelector('.scroll').scrollLeft > 20")
    assert page.locator("output").inner_text() == step


def test_the_charts_of_cost_confidence_and_stress_with_a_failed_seed(marks, tmp_path, visit):
    for seed in (0, 1):
        settings = {"agent.glimpses": 3, "train.batch_size": 8}
        run = train("scout", marks, steps=10, seed=seed, out=tmp_path / str(seed), settings=settings)
        record = json.loads((run.path / "metrics.json").read_text())
        record["test"]["on_target"] = 0.98 * (1 - seed)
        (run.path / "metrics.json").write_text(json.dumps(record))
    stress(tmp_path, scenes=16, task=marks)
    page = visit(tmp_path, 390)
    assert "seed 1 failed, with 0% on target" in " ".join(page.locator(".caution").all_inner_texts())
    for name in ("coverage", "stress-noise", "stress-blur", "stress-occlusion", "stress-shift"):
        assert page.locator(f"[data-chart={name}] [data-row]").count() == 1
    assert page.locator("[data-chart=flops] [data-row]").count() == 4  # its mark, its interval, two curves
    assert "dotted lines" in (key := page.locator(".chart-key").inner_text()) and "sweep" not in key
    for chart in page.locator("[data-chart]").all():
        ticks = [tick.bounding_box() for tick in chart.locator("[id^=xtick] text").all()]
        assert ticks and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(ticks))
    recalls = [float(cell.partition("%")[0]) for cell in page.locator(".recalls td").all_inner_texts()]
    assert recalls == sorted(recalls)


def test_the_printed_command_reproduces_the_study(tmp_path, visit, cli):
    settings = {"task.scenes": 8, "train.batch_size": 4, "agent.size": "100x32"}
    first = train("cnn", "captcha", steps=2, settings=settings, out=tmp_path / "first/run", device="cpu")
    (command,) = visit(report(tmp_path / "first").path).locator("section pre").inner_text().splitlines()
    assert not cli(*shlex.split(command)[1:], "--out", "second", "--device", "cpu")[0]
    (again,) = tmp_path.glob("second/*/weights.safetensors")
    torch.testing.assert_close(load_file(again), load_file(first.path / again.name), rtol=0, atol=0)
