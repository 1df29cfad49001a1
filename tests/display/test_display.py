"""The views of the bench, a turn, its trace and the plot."""

import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hailo_lab.display.bench import describe_bench, render_bench_svg
from hailo_lab.display.plot import Point, render_plot_svg
from hailo_lab.display.trace import format_trace, render_trace_html, split_prompt
from hailo_lab.display.turn import TurnViewModel, render_turn_html
from hailo_lab.events import Call, Calling, Message, Rejection, Reply, Route, Step, Text, Trace, Usage, Waiting

MARKUP = '<tool_call>x</tool_call> and 3<5 <img src="http://127.0.0.1:9/a">\n\n![b](http://127.0.0.1:9/b) <u>&amp;'


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def make_state(on=True, color="orange", intensity=100, angle=0):
    return {"led": {"on": on, "color": color, "intensity": intensity}, "servo": angle}


def make_step(contents, cached=0, opening="servo("):
    parts = ["instructions", "examples", "request"]
    messages = tuple(Message("user", content, part) for content, part in zip(contents, parts, strict=False))
    prompt = "".join(f"<|im_start|>user\n{content}<|im_end|>\n" for content in contents) + opening
    return Step("short", messages, opening, opening + "1)", Usage(prompt, cached_chars=cached))


def get_glow_attributes(**led):
    return ElementTree.fromstring(render_bench_svg(make_state(**led))).find("{*}g[@class='hl-glow']").attrib


def test_the_svg_shows_color_intensity_and_angle():
    assert get_glow_attributes()["fill"] == "#ffa500"
    assert (
        0
        == float(get_glow_attributes(on=False)["opacity"])
        < float(get_glow_attributes(intensity=5)["opacity"])
        < float(get_glow_attributes()["opacity"])
    )
    assert "rotate(-37.5deg)" in render_bench_svg(make_state(angle=-37.5))


def test_the_svg_has_a_text_description():
    svg = ElementTree.fromstring(
        render_bench_svg(make_state(color="warm white", intensity=20, angle=40), limits=(-30, 45))
    )
    assert svg.get("aria-label") == "LED warm white at 20%; servo at 40°"
    assert {"-30", "45", "40°"} <= set(svg.itertext())
    assert describe_bench(make_state(on=False)) == "LED off; servo at 0°"


def test_the_svg_size_is_bounded_for_a_long_strip():
    assert len(render_bench_svg(make_state(), led_count=5000)) < 10_000


@pytest.mark.parametrize("transform", [str, MarkdownIt().render], ids=["page", "markdown"])
def test_markup_is_escaped(transform):
    call = Call(MARKUP, {MARKUP: MARKUP}, {"ok": False, "error": MARKUP})
    trace = Trace(
        MARKUP, MARKUP, [Route(MARKUP, (MARKUP,), scores={MARKUP: 1}, reason=MARKUP)], [make_step([MARKUP])], [MARKUP]
    )
    trace.calls, trace.rejections = [call], [Rejection(MARKUP, {}, "parse", MARKUP)]
    reply = Reply(MARKUP, 1, trace, {MARKUP: "https://example.org/", "script": "javascript:alert(1)"})
    page = ParsedHtml(
        transform(
            render_turn_html(MARKUP, [call], reply, error=MARKUP) + render_bench_svg(make_state(), caption=MARKUP)
        )
    )
    assert page.text.startswith(MARKUP)
    assert not {"img", "u", "tool_call"} & set(page.tags)
    assert page.tags.count("a") == 1


def test_a_reply_without_a_call_is_marked():
    assert "no tool ran" in render_turn_html("All done", [], Reply("All done", 1, Trace("go")))


def test_a_turn_accumulates_its_events():
    turn = TurnViewModel()
    turn.add_event(Waiting(2))
    assert "number 2 in line" in turn.to_html()
    for event in [Calling("fan", {"speed": 1}), Call("fan", {"speed": 1}, {"ok": True, "result": 1}), Text("Do")]:
        turn.add_event(event)
    turn.add_event(Text("ne"))
    assert ParsedHtml(turn.to_html()).text.startswith("Done✓ fan(speed=1)")
    assert len(turn.calls) == 1
    assert "hl-typing" in turn.to_html()
    assert "hl-typing" not in turn.to_html(error="The server died")


def test_the_prompt_is_split_by_part_and_by_cache():
    first = make_step(["Be brief", "red", "go left"])
    segments = split_prompt(make_step(["Be brief", "red", "go left"], cached=first.usage.prompt.index("go left")))
    assert [(segment.part, segment.cached) for segment in segments] == [
        ("instructions", True),
        ("examples", True),
        ("request", True),
        ("request", False),
        ("opening", False),
    ]
    assert segments[3].text == "go left<|im_end|>\n"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("user<|\n"), max_size=3), st.integers(0, 150))
def test_the_segments_concatenate_to_the_exact_prompt(contents, cached):
    step = make_step(contents, cached)
    assert "".join(segment.text for segment in split_prompt(step)) == step.usage.prompt
    assert "".join(segment.text for segment in split_prompt(step) if segment.cached) == step.usage.prompt[:cached]


@pytest.mark.parametrize("view", [format_trace, lambda trace: ParsedHtml(render_trace_html(trace)).text])
def test_a_trace_view_includes_every_event(view):
    route = Route("go", ("servo",), scores={"servo": 0.91}, reason="it only reads", outcome="run")
    trace = Trace("go", routes=[route], steps=[make_step(["go"])], dropped_turns=3)
    trace.repairs, trace.rejections = ["15 became a number"], [Rejection("fan", {}, "approval", "refused")]
    trace.before, trace.after, trace.ending = make_state(), make_state(angle=5), "repeated"
    assert "run servo (it only reads)" in view(trace)
    for fact in ["0.91", "servo(1)", "15 became", "refused", "servo at 5°", "3 old turns", "repeated"]:
        assert fact in view(trace)


def test_scores_are_drawn_against_the_thresholds():
    route = Route("go", ("fan",), scores={"fan": 0.8, "pump": 0.1}, outcome="confirm", verification=0.45)
    html = render_trace_html(Trace("go", routes=[route], run_threshold=0.7, confirm_threshold=0.2))
    assert re.findall(r'<i class="hl-(\w+)" style="width:([\d.]+)%', html) == [
        ("run", "80.0"),
        ("below", "10.0"),
        ("confirm", "45.0"),
    ]
    assert html.count("left:20.0%") == html.count("left:70.0%") == 3
    assert "verification0.45" in ParsedHtml(html).text


def test_the_plot_puts_better_runs_up_and_to_the_left():
    svg = ElementTree.fromstring(render_plot_svg([Point("A1", 3, 0.5, (0.3, 0.7)), Point("B1", 0.4, 0.9, (0.7, 1))]))
    a, b = [(float(g.get("transform")[10:-1]), float(g.find("{*}circle").get("cy"))) for g in svg.findall("{*}g")]
    assert b[0] < a[0] < 360
    assert b[1] < a[1]
