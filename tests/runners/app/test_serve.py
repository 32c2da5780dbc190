"""The served page in a browser, as a user meets it."""

import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from glimpsegym.envs.drawing import to_picture
from glimpsegym.envs.usage.errors import UsageError
from glimpsegym.runners import load, serve
from glimpsegym.runners.app.lineup import Lineup

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("gradio"), reason="needs gradio")]
sync_api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
expect = sync_api.expect
expect.set_options(timeout=60_000)

# The server ends before it can reach out, or listen on another address.
WATCHED = """
import os, sys

def guard(event, arguments):
    reaches = event in ("socket.connect", "socket.sendto") or (event == "socket.getaddrinfo" and arguments[0])
    listens = event == "socket.bind" and arguments[1][0] not in ("127.0.0.1", "::1")
    analytics = os.getenv("GRADIO_ANALYTICS_ENABLED") != "False"
    counts = event == "import" and arguments[0] == "gradio" and analytics
    if reaches or listens or counts:
        print("forbidden:", event, arguments[:2], file=sys.stderr, flush=True)
        os._exit(3)

sys.addaudithook(guard)
from glimpsegym.runners.cli import main
main()
"""


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    """Opens an address, or serves runs. Any error, or any request to another host, fails the test."""
    trouble = []

    def open_page(target, width=1280, motion="reduce"):
        url = target if isinstance(target, str) else stack.enter_context(serve(target, browser=False)).url
        page = browser.new_page(viewport={"width": width, "height": 900}, reduced_motion=motion)
        stack.enter_context(closing(page)).set_default_timeout(60_000)
        page.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
        page.on(
            "request", lambda sent: sent.url.startswith((url, "data:", "blob:")) or trouble.append(sent.url)
        )
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.goto(url)
        return page

    with ExitStack() as stack:
        yield open_page
    assert not trouble


def give(page, file):
    page.locator("input[type=file]").set_input_files(file)


def answers(page):
    return [text.lstrip("✓✗ ") for text in page.locator(".agent:visible .said").all_inner_texts()]


def status(url, path, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_an_example_a_text_and_a_file_are_read_and_a_bad_file_gets_a_message(text_study, visit, tmp_path):
    page, lineup = visit(text_study), Lineup([text_study])
    expect(page.locator("h2")).to_contain_text("Example 1")
    page.get_by_role("button", name="Example 3").click()
    expect(page.locator("h2")).to_contain_text(lineup.spec.text(lineup.scene(2).labels[0]))
    for card in page.locator(".agent").all():
        expect(card).to_contain_text(re.compile(r"confidence[\d.]+%.*cost[\d.]+M FLOPs"))

    text = page.get_by_label("Or type a text")
    text.fill("a+b")
    text.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot hold '+'")
    text.fill("Gym")
    page.get_by_role("button", name="Draw it").click()
    expect(page.locator("h2")).to_have_text("Your text: the right answer is Gym")
    expect(page.locator(".note")).to_contain_text("trained on 4 to 6 characters")

    for name, content in {"notes.png": "no picture", "empty.jpg": "", "page.svg": "<svg/>"}.items():
        (tmp_path / name).write_text(content)
        give(page, tmp_path / name)
        expect(page.get_by_role("alert")).to_have_text(f"Cannot read {name}: not an image.")
    to_picture(lineup.scene(1).images[0]).save(tmp_path / "mine.png")
    for _ in range(2):
        give(page, tmp_path / "mine.png")
        expect(page.locator("h2")).to_have_text("mine.png")
        expected = [
            load(text_study / name).predict(tmp_path / "mine.png")[0].label for name in ("soft", "ram")
        ]
        assert answers(page) == [label or "no answer" for label in expected]
        page.get_by_role("button", name="Example 1").click()
        expect(page.locator("h2")).to_contain_text("Example 1")
    assert (tmp_path / "mine.png").exists() and not list(Path(os.environ["GRADIO_TEMP_DIR"]).rglob("*.png"))


def test_the_glimpses_play_by_themselves_and_can_be_stepped(class_study, visit):
    page = visit([class_study / "ram"], motion="no-preference")
    expect(page.get_by_role("button", name="Replay")).to_be_visible()
    slider = page.get_by_label("Step", exact=True)
    assert page.locator(".seen img").count() == int(slider.get_attribute("max")) > 2
    slider.fill("2")
    assert page.locator(".seen img").count() == 2 and page.locator(".said.waiting").count() == 1


def test_the_user_sees_only_glimpses_and_then_how_the_agents_did(text_study, visit):
    page = visit(text_study)
    page.get_by_role("tab", name="You are the agent").click()
    expect(page.locator(".count")).to_have_text("Glimpses used: 1 of 15")
    frame = page.locator(".board").bounding_box()
    page.locator(".board").click(position={"x": 0.75 * frame["width"], "y": 0.25 * frame["height"]})
    expect(page.locator(".count")).to_have_text("Glimpses used: 2 of 15")
    centre = "rect => { const b = rect.getBBox(); return [b.x + b.width / 2, b.y + b.height / 2] }"
    assert page.locator(".board rect").first.evaluate(centre) == pytest.approx([150, 16], abs=1)
    for key in ("ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".count")).to_have_text("Glimpses used: 3 of 15")
    assert page.locator(".board rect").first.evaluate(centre) == pytest.approx([142, 16], abs=1)
    assert page.locator(".board image").count() == 3 * 4 and not page.locator(".agent:visible").count()

    page.get_by_label("Your answer").fill("a?")
    page.get_by_label("Your answer").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("'?' is in no label")
    page.get_by_label("Your answer").fill("ab")
    page.get_by_role("button", name="Answer", exact=True).click()
    expect(page.locator(".agent:visible b")).to_have_text(["you", "soft", "ram"])
    expect(page.locator(".score")).to_contain_text("of 1: you 0")
    assert answers(page)[0] == "ab"
    page.get_by_label("large").check()
    page.get_by_role("button", name="Answer", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("is answered")
    expect(page.locator(".score")).to_contain_text("of 1:")
    page.get_by_role("button", name="New scene").click()
    expect(page.locator(".count")).to_have_text("Glimpses used: 1 of 15")
    expect(page.locator(".agent:visible")).to_have_count(0)
    expect(page.get_by_label("Your answer")).to_be_empty()
    page.locator(".board").click()
    expect(page.locator(".seen.large span").first).to_have_text("48×48 pixels")  # twice the opening glimpse


def test_every_kind_of_agent_is_shown_on_a_narrow_screen_and_names_stay_text(class_study, visit):
    page, names = visit(class_study, width=600), Lineup([class_study]).spec.alphabet
    expect(page.locator(".agent b")).to_have_text(["soft", "ram", "cnn", "crop"])
    expect(page.locator(".examples")).to_contain_text(Path("<i>marks</i>").name)
    expect(page.get_by_label("Or type a text")).to_be_hidden()
    assert set(answers(page)) <= set(names) and page.evaluate("document.documentElement.scrollWidth") <= 600
    page.get_by_role("tab", name="You are the agent").click()
    for played, name in enumerate(names, 1):
        expect(page.locator(".board.open")).to_be_visible()
        page.get_by_label("Your answer").click()
        page.get_by_role("option", name=name).click()
        page.get_by_role("button", name="Answer", exact=True).click()
        expect(page.locator(".score")).to_contain_text(f"of {played}:")
        expect(page.locator(".agent:visible .said").first).to_contain_text(name)
        page.get_by_role("button", name="New scene").click()


def test_photos_are_played_and_without_their_data_a_file_is_still_read(photo_run, visit):
    run, photos = photo_run
    page = visit(run)
    page.get_by_role("tab", name="You are the agent").click()
    page.locator(".board").click()
    expect(page.locator(".count")).to_contain_text("used: 2 of")
    moved = photos.rename(photos.with_name("moved"))
    try:
        page = visit(run)
        expect(page.locator(".message:visible")).to_contain_text("no longer at")
        give(page, moved / "spot/1.png")
        expect(page.locator(".agent.photo .said")).to_have_text(re.compile("good|spot"))
        page.get_by_role("tab", name="You are the agent").click()
        expect(page.get_by_role("alert")).to_contain_text("no longer at")
    finally:
        moved.rename(photos)


def test_it_serves_no_file_but_its_own_and_answers_no_other_site(text_study, tmp_path, monkeypatch):
    (private := tmp_path / "private.txt").write_text("private")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADIO_ALLOWED_PATHS", str(tmp_path))
    with serve(text_study, browser=False) as page:
        assert status(page.url, "/") == status(page.url, "/theme.css") == 200
        routes = "/", "/gradio_api/file=", "/gradio_api/file/", "/static/", "/assets/" + "../" * 20
        for file in (private, private.name, text_study / "ram/run.json"):
            assert {status(page.url, f"{route}{file}") for route in routes} <= {403, 404}
        assert status(page.url, f"/gradio_api/file={page.url}") == 404
        assert status(page.url, "/", Host="other.invalid") == 400
        assert status(page.url, "/config", Origin="http://other.invalid") == 403


def test_a_port_that_is_taken_gets_a_message(text_study):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="another --port"):
        serve(text_study, port=taken.getsockname()[1], browser=False)


@pytest.mark.skipif(os.name == "nt", reason="sends a signal")
def test_the_command_listens_on_loopback_alone_whatever_the_environment_says(text_study, visit, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    asked = {"GRADIO_ANALYTICS_ENABLED": "True", "GRADIO_SHARE": "True", "GRADIO_SERVER_NAME": "0.0.0.0"}
    with subprocess.Popen(
        [sys.executable, "-c", WATCHED, "serve", text_study, "--no-browser"],
        env=os.environ | asked | {"TMPDIR": str(temporary)},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            url = server.stdout.readline().strip()
            assert urlsplit(url).hostname == "127.0.0.1", server.stderr.read()
            page = visit(url)
            expect(page.locator(".agent")).to_have_count(2)
            assert list(temporary.glob("glimpsegym-*"))
            page.close()
        finally:
            server.send_signal(signal.SIGINT)
        notices = server.stderr.read()
    assert server.returncode == 0 and "Traceback" not in notices, notices
    assert not list(temporary.glob("g*")) and list(tmp_path.iterdir()) == [temporary]
