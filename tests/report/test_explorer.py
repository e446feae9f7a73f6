"""The explorer in a real browser. Every page is also checked for errors and for requests."""

import shutil

import numpy as np
import pytest
import torch
from playwright.sync_api import expect, sync_playwright
from samples import stores

import heedful
from heedful import nn
from heedful.base.explain.explanation import Explanation
from heedful.base.explain.tracing import TraceTarget, rank_heads, trace_network
from heedful.nn.recording import record_calls
from heedful.report.attention import Tokens

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
TEXT = "the dog chases the cat"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    faults, context = [], browser.new_context(offline=True)
    context.set_default_timeout(10_000)
    page, path = context.new_page(), tmp_path / "page.html"
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda to: to.url == path.as_uri() or faults.append(to.url))

    def visit(document):
        if isinstance(document, str):
            path.write_text(f'<meta charset="utf-8">{document}', encoding="utf-8")
        else:
            document.save(path)
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert not [fault for fault in faults if not fault.startswith("data:")]


@pytest.fixture(scope="module")
def bert(published):
    return heedful.published_model(published("bert")[0]).explain(TEXT)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()
    expect(page.locator("#view")).not_to_have_attribute("aria-busy", "true")


def numbers(page, step):
    texts = page.locator(f'[data-step="{step}"]').all_inner_texts()
    return np.array(
        [float(text.replace("\N{MINUS SIGN}", "-").replace("∞", "inf")) for text in texts]
    )


def test_the_head_view_follows_hover_click_and_keys(visit, bert):
    page, labels = visit(bert.at(2, 1)), bert.attention["encoder"].queries.labels
    tokens, first = page.locator("#queries button"), page.locator("#strongest tr").first

    def shows(layer, head, token):
        weights = bert.weights()[layer, head, token]
        top = f"{labels[weights.argmax()]}\xa0{weights.max():.0%}"
        expect(first).to_contain_text(f"Head {head + 1}")
        expect(first).to_contain_text(top)
        expect(tokens.nth(token)).to_have_attribute("aria-pressed", "true")

    shows(0, 0, 1)
    tokens.nth(3).hover()
    shows(0, 0, 3)
    page.locator("h1").hover()
    shows(0, 0, 1)
    tokens.nth(2).click()
    page.locator("h1").hover()
    page.keyboard.press("ArrowDown")
    shows(0, 0, 3)
    page.locator("#Layer-0").press("ArrowRight")
    shows(1, 0, 3)
    expect(page.locator("#Layer-1")).to_be_focused()
    page.locator("#Heads-2").click()
    shows(1, 2, 3)
    assert page.locator(".links path").count() == (bert.weights()[1, 2, 3] >= 0.00995).sum()
    press(page, "Rollout")
    expect(first).to_contain_text(f"{bert.rollout()[3].max():.0%}")


def test_the_model_view_enlarges_a_head_and_leads_to_its_lines(visit, bert):
    press(page := visit(bert), "Model view")
    expect(page.locator(".grid canvas")).to_have_count(8)
    page.get_by_label("Layer 1, head 3").hover()
    expect(page.locator("aside h2")).to_have_text("Layer 1, head 3")
    drawn = page.locator("aside canvas").evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    )
    np.testing.assert_allclose(
        (np.array(drawn[3::4]) / 255) ** 2, bert.weights()[0, 2].ravel(), atol=0.015
    )
    page.locator("h1").hover()
    page.get_by_label("Layer 1, head 3").press("ArrowDown")
    expect(page.locator("aside h2")).to_have_text("Layer 2, head 3")
    page.get_by_label("Layer 2, head 1").click()
    expect(page.locator("#strongest th")).to_have_text(["Head 1"])


def test_the_ranking_leads_to_a_head(visit, bert):
    press(page := visit(bert), "What matters")
    _, layer, head, effect = bert.heads.iloc[1]
    expect(page.locator("#ranking tr").nth(1)).to_contain_text(f"{effect:.2%}")
    page.locator("#ranking button").first.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#strongest th")).to_have_text([f"Head {head}"])
    expect(page.locator(f"#Layer-{layer - 1}")).to_have_attribute("aria-pressed", "true")
    assert page.inner_text("body").count("not proof of cause") == 1


@pytest.mark.parametrize(
    ("family", "kind", "name"),
    [
        ("bert", "encoder", "stack.blocks.1.self_attention"),
        ("llama", "decoder", "stack.blocks.1.self_attention"),
        ("t5", "decoder", "decoder.blocks.1.self_attention"),
        ("t5", "cross", "decoder.blocks.1.cross_attention"),
    ],
)
def test_the_step_view_shows_the_models_own_numbers(visit, published, family, kind, name):
    model, options = heedful.published_model(published(family)[0]), {"rank": False}
    layer = model._fitted_module().get_submodule(f"{name}.layer")
    with record_calls(layer) as whole, record_calls(layer.attend) as attended:
        explanation = model.explain(TEXT, **options | ({"target": TEXT} if family == "t5" else {}))
    *_, mask = attended[0].arguments
    steps, head, token = heedful.trace_attention(*attended[0].arguments), 2, 3
    press(page := visit(explanation.at(token, 2, kind)), "Step view")
    page.locator("#Head-2").click()
    expect(page.get_by_text("in head 3")).to_be_visible()
    before = page.locator(".steps").inner_text()
    page.locator(f"#Token-{token - 1}").press("ArrowRight")
    expect(page.locator(".steps")).not_to_have_text(before, use_inner_text=True)
    own = {
        "input to attention": whole[0].arguments[0][0, token],
        "query": steps.queries[0, head, token],
        "key": steps.keys[0, head, :, :4],
        "value": steps.values[0, head, :, :4],
        "score": steps.scores[0, head, token],
        "scaled": steps.scaled[0, head, token],
        "weighted": steps.weighted[0, head, token, :, :4],
        "sum": attended[0].output[0, head, token, :4],
        "all heads, joined": attended[0].output[0, :, token],
        "\N{MULTIPLICATION SIGN} output matrix": whole[0].output[0, token],
    }
    own |= {"bias": mask[0, head, token]} if mask is not None and mask.is_floating_point() else {}
    for step, tensor in own.items():
        np.testing.assert_allclose(numbers(page, step), tensor.ravel(), 0, 0.00505, err_msg=step)
    np.testing.assert_allclose(numbers(page, "weight"), steps.weights[0, head, token], 0, 0.000505)
    assert np.isinf(numbers(page, "bias")).any() == (kind == "decoder")
    assert len(numbers(page, "before rotation")) == 12 * (family == "llama")
    if family == "bert":
        entering = model.module_.stack.positions.table[token].detach()
        np.testing.assert_allclose(numbers(page, "+ position"), entering, 0, 0.00505)

    page.locator("#features").press("ArrowRight")
    np.testing.assert_allclose(
        numbers(page, "key"), steps.keys[0, head, :, 4:8].ravel(), 0, 0.00505
    )
    page.locator(".steps tbody tr").nth(1).hover()
    expect(page.locator(".working")).to_contain_text(f"{abs(steps.scaled[0, head, token, 1]):.2f}")


def test_the_worked_example_follows_an_edit(visit):
    page = visit(heedful.worked_example())
    assert (list(numbers(page, "score")), list(numbers(page, "weight"))) == (
        [112, 96],
        [0.88, 0.12],
    )
    page.get_by_label("Keys, falls, feature 1").fill("1.5")
    assert list(numbers(page, "weight")) == [0.5, 0.5]
    page.get_by_label("Keys, falls, feature 1").fill("")
    assert list(numbers(page, "weight")) == [0.5, 0.5]
    page.locator("#Example-0").press("ArrowRight")
    assert list(numbers(page, "weight")) == [0.2, 0.1, 0.5, 0.2]
    press(page, "As matrices")
    assert list(numbers(page, "weights")[:4]) == [0.2, 0.1, 0.5, 0.2]


def test_what_is_typed_appears_as_typed(visit, published):
    text = '</script><img src=x onerror="alert(1)"> 한글 🙂'
    page = visit(heedful.published_model(published("gpt2")[0]).explain(text))
    expect(page.locator("#subject")).to_have_text(text)
    expect(page.locator("#queries button").last).to_have_text("🙂 4/4")
    labels = page.locator("#queries button").all_inner_texts()
    assert {"<", "한 1/3", "글 3/3"} <= set(labels)
    for view in ("Model view", "Step view", "What matters"):
        press(page, view)
        assert not page.locator("img").count()


def test_two_in_a_notebook_do_not_interfere(visit, bert):
    page = visit(bert._repr_html_() * 2)
    first, second = (page.frame_locator("iframe").nth(at) for at in range(2))
    first.get_by_role("button", name="Model view").click()
    expect(first.locator(".grid")).to_be_visible()
    expect(second.locator("#queries")).to_be_visible()


def test_it_follows_the_systems_colours_and_the_button(visit, bert):
    page = visit(bert)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("main")).to_have_css("background-color", "rgb(26, 33, 43)")
    page.locator("#theme").click()
    expect(page.locator("main")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_stretches_are_tinted_on_the_plot_of_their_series(visit, model):
    explanation = model.explain(stores())
    page = visit(explanation.at(1, 1))
    expect(page.locator(".backdrop path")).to_be_visible()
    tints = page.locator(".backdrop .key").evaluate_all(
        "all => all.map(r => +r.getAttribute('opacity'))"
    )
    weights = explanation.weights()[0, :, 0].sum(0)
    np.testing.assert_allclose(tints, 0.7 * weights / weights.max(), atol=0.05)
    for view in ("Model view", "Step view", "What matters"):
        press(page, view)
    expect(page.locator("figure svg")).to_contain_text("Stretches of the past")


def test_patches_are_chosen_on_their_picture_and_a_large_page_says_what_it_lacks(visit):
    stack = nn.Stack(nn.StackConfig(width=256, heads=2, layers=8, feed_forward=8)).eval()
    boxes = [(x / 16, y / 16, 1 / 16, 1 / 16) for y in range(16) for x in range(16)]
    picture, x = np.zeros((32, 32, 3), np.uint8), torch.randn(1, 256, 256)
    tokens = Tokens([f"patch {at}" for at in range(256)], boxes=boxes, picture=picture)
    watched = {"encoder": TraceTarget("", tokens, tokens)}
    explanation = Explanation(
        name="Picture",
        subject="",
        attention=trace_network(stack, lambda _: stack(x), watched),
        heads=rank_heads(stack, lambda _: stack(x), {}),
        output="",
    )
    page = visit(explanation.at(layer=7))
    page.locator(".backdrop .query").nth(37).click()
    expect(page.locator("aside h2")).to_contain_text("patch 37")
    expect(page.locator("footer")).to_contain_text("weights under 0.5% are not drawn")
    press(page, "Step view")
    assert len(numbers(page, "score")) == 256
    page.locator("#Layer-7").click()
    expect(page.locator("#view")).to_contain_text("--layer 8")
