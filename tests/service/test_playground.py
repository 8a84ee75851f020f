"""The playground, in Chromium, against a real server."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import tiny
from serving import KEY, Server

ODD_MODEL, ODD_CLASS = "<img src=x onerror=alert(1)> $(echo 'x') \"$\\frac$", "</option><b>bold</b>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server(checkpoints, tmp_path_factory):
    spec = replace(tiny.SPECS["image"], labels=("Cat", "Dog", ODD_CLASS))
    odd = tiny.write(tmp_path_factory.mktemp("odd") / f"{ODD_MODEL}.safetensors", spec)
    others = [f"z-{name}={checkpoints[name].path}" for name in ("policy", "fm", "shortcut")]
    with Server(odd.path, *others, "--no-compile") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("these need Chromium; .ci/run installs it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, server):
    faults, addresses = [], []
    with browser.new_page() as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(server.url)
        expect(panel(page, ODD_MODEL)).to_contain_text("1 evaluation")
        yield page
    assert not faults
    assert all(address.startswith((server.url, "data:")) for address in addresses)


def panel(page, name):
    return page.get_by_role("region", name=name, exact=True)


def choose(page, *names):
    for box in page.get_by_role("checkbox").all():
        box.uncheck()
    for name in names:
        page.get_by_role("checkbox", name=name, exact=True).check()


def test_images_are_the_servers_and_names_stay_text(page, server):
    page.get_by_label("Label").select_option(label=ODD_CLASS)
    page.get_by_label("Guidance").fill("2")
    page.get_by_role("slider", name="Steps").fill("3")
    shown = panel(page, ODD_MODEL)
    expect(shown).to_contain_text("8 evaluations")
    expect(shown).to_contain_text(ODD_CLASS)
    expect(shown.locator(".states canvas")).to_have_count(5)

    expected = np.array(server.sample(ODD_MODEL, steps=4, n=4, seed=7, label=2, guidance=2)["samples"])
    pixels = shown.locator("canvas").first.evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, 6, 4).data]"
    )
    drawn = np.reshape(pixels, (4, 6, 4))[..., :3].transpose(2, 0, 1)
    np.testing.assert_allclose(drawn, 127.5 * (expected[0] + 1), atol=1)

    curl = subprocess.run(page.locator("#curl").inner_text(), shell=True, capture_output=True, check=True)
    np.testing.assert_allclose(json.loads(curl.stdout)["samples"], expected, atol=1e-4)
    exec(page.locator("#python").inner_text(), names := {})
    np.testing.assert_allclose(names["results"][0].samples, expected, atol=1e-4)


def test_the_keyboard_moves_the_steps_and_a_refusal_is_in_words(page):
    choose(page, "z-fm", "z-shortcut")
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight"):  # from the last model, to 3 steps
        page.keyboard.press(key)
    expect(panel(page, "z-fm")).to_contain_text(re.compile(r"\d ms .* 3 evaluations"))
    expect(panel(page, "z-shortcut").get_by_role("alert")).to_contain_text("steps=2 or steps=4")
    page.keyboard.press("ArrowRight")
    expect(panel(page, "z-shortcut")).to_contain_text("Rung by rung: d=1d=1/2d=1/4")


def test_a_jump_from_part_of_the_way(page):
    choose(page, "z-shortcut")
    page.get_by_label("one jump").check()
    page.get_by_role("slider", name="From t").fill("0.75")
    expect(page.locator("#curl")).to_contain_text("0.6875,0.75,1]")
    expect(panel(page, "z-shortcut")).to_contain_text("13 evaluations")
    page.get_by_label("To r").fill("0.25")
    expect(page.get_by_role("slider", name="From t")).to_have_value("0.1875")


def test_conditions_and_a_narrow_screen(page):
    page.set_viewport_size({"width": 340, "height": 700})
    choose(page, ODD_MODEL, "z-policy", "z-fm")
    expect(panel(page, "z-policy")).to_contain_text("1 evaluation")
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.get_by_label("Condition").fill("{")
    expect(page.locator("#trouble")).to_contain_text("must be a JSON object")


def test_a_comparison_shows_its_report_and_can_be_cancelled(page):
    run = page.get_by_role("button", name="Run comparison")
    page.get_by_label("Step counts").fill("4096")
    run.click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#comparison .fault")).to_have_text("Cancelled.")

    page.get_by_label("Step counts").fill("1, two")
    run.click()
    expect(page.locator("#comparison .fault")).to_contain_text("step counts")

    page.get_by_label("Step counts").fill("1, 2")
    page.get_by_role("spinbutton", name="Samples").fill("8")
    run.click()
    report = page.frame_locator("iframe")
    expect(report.locator(".verdict")).to_contain_text(f"{ODD_MODEL}@2")
    expect(report.get_by_alt_text("Quality against latency")).to_be_visible()


def test_it_asks_for_a_key_and_then_sends_it(browser, guarded):
    with browser.new_page() as page:
        page.goto(guarded.url)
        page.get_by_label("This server needs a key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#gate .fault")).to_contain_text("not a key")
        page.get_by_label("This server needs a key").fill(f" {KEY} ")
        page.keyboard.press("Enter")
        expect(page.locator(".panel canvas").first).to_be_visible()
        expect(page.locator("#curl")).to_contain_text("Bearer $FEWSTEP_API_KEY")
        assert KEY not in page.content()
    with browser.new_page(http_credentials={"username": "", "password": KEY}) as page:
        page.goto(f"{guarded.url}/docs")
        expect(page.get_by_text("Draw samples")).to_be_visible()
