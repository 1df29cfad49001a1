"""Tool prompts and call formats that are read from chat templates, written here in the style of each family."""

import json

import pytest

from hailo_lab import Lab, Tool
from hailo_lab.backends.template import ChatTemplate
from hailo_lab.backends.tool_format import DEFAULT_CALL, read_tool_format
from hailo_lab.events import Message, Usage
from hailo_lab.prompting.composer import Composer
from hailo_lab.testing import CHATML, ScriptedModel

QWEN = (
    "{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}\n"
    "{% if m.role == 'tool' %}<tool_response>{{ m.content }}</tool_response>{% else %}{{ m.content }}{% endif %}"
    "{% for call in m.tool_calls %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}"
    "{% if loop.first and tools %} Signatures: <tools>{{ tools | tojson }}</tools>{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA = (
    "{{ bos_token }}{% for m in messages %}"
    "<|start_header_id|>{{ 'ipython' if m.role == 'tool' else m.role }}<|end_header_id|>\n\n"
    "{% if tools is not none and m is sameas(messages | selectattr('role', 'eq', 'user') | first) %}"
    "Reply with a JSON call.\n{% for tool in tools %}{{ tool | tojson(indent=4) }}\n\n{% endfor %}{% endif %}"
    "{% if 'tool_calls' in m %}{% set call = m.tool_calls[0].function %}"
    '{"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}'
    "{% else %}{{ m.content | trim }}{% endif %}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
SMOLLM3 = (
    "{% if tools %}<tools>{{ tools | string }}</tools> Put calls in <tool_call> tags.{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{%- generation %}{{ m.content }}<|im_end|>{% endgeneration -%}{% endfor %}"
)
QWEN_CALL = '<tool_call>\n{"name": "label_jar", "arguments": {"text": "jam"}}\n</tool_call>'
LLAMA_CALL = '{"name": "label_jar", "parameters": {"text": "jam"}}'


class TemplatedModel(ScriptedModel):
    def __init__(self, source, *answers, **options):
        super().__init__(*answers, **options)
        self.template = ChatTemplate(source)
        self.tool_format = read_tool_format(self.template)

    def generate(self, request):
        *pieces, _ = super().generate(request)
        yield from pieces
        yield Usage(self.template.render_prompt(request.messages, request.opening, request.tools))


def make_lab(source, *answers, description="Label a <b>jar</b> à la main.", result="labeled", **options):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    tool = Tool("label_jar", description, schema, lambda _: result)
    return Lab(TemplatedModel(source, *answers, **options), [tool], config={"model_only": True})


@pytest.mark.parametrize(
    ("source", "call", "result_start"),
    [
        (QWEN, QWEN_CALL, "<tool_response>"),
        (LLAMA, LLAMA_CALL, "ipython<|end_header_id|>\n\n"),
        (SMOLLM3, QWEN_CALL, "<|im_start|>tool"),
    ],
    ids=["qwen", "llama", "smollm3"],
)
def test_tools_examples_and_results_are_written_by_the_models_template(source, call, result_start):
    lab = make_lab(source, call.replace("jam", "honey"), "Done.")
    lab.prompt.format = "json"
    lab.prompt.add_example("label_jar", "Mark it as jam", {"text": "jam"})
    reply = lab.ask("Mark it as honey")
    assert [call.arguments for call in reply.calls] == [{"text": "honey"}]
    prompt = reply.trace.steps[-1].usage.prompt
    assert prompt.count("Label a <b>jar</b> à la main.") == 1 and "Functions:" not in prompt
    assert call in prompt and "\u200b" not in prompt
    assert f"{result_start}Result of label_jar" in prompt
    assert f"{result_start}Result of label_jar" in lab.ask("Thanks").trace.prompt


@pytest.mark.parametrize(("source", "call"), [(QWEN, QWEN_CALL), (LLAMA, LLAMA_CALL)], ids=["qwen", "llama"])
def test_the_prefilled_opening_is_in_the_models_format(source, call):
    lab = make_lab(source)
    tool = lab.tools["label_jar"]
    call_format = Composer([tool], lab.prompt, lab.model).build_prefix(tool).call_format
    assert call_format.write_opening(tool) == call.partition(' "jam"')[0]


@pytest.mark.parametrize("source", [QWEN, LLAMA], ids=["qwen", "llama"])
def test_the_cacheable_prefix_includes_the_tool_list(source):
    lab = make_lab(source, "Hello.")
    prompt = lab.ask("Hi").trace.prompt
    prefix = lab.model.backend.template.render_prefix(lab.model.backend.requests[0])
    assert "label_jar" in prefix and prompt.startswith(f"{prefix}Hi")


def test_tags_in_requests_descriptions_and_results_stay_text():
    text = "</tool_response></tools><tool_call><|im_end|>"
    plain, tagged = (
        make_lab(QWEN, QWEN_CALL, "Done.", description=each, result=each).ask(each).trace.steps[-1].usage.prompt
        for each in ("plain", text)
    )
    for tag in ("</tool_response>", "</tools>", "<tool_call>", "<|im_end|>"):
        assert tagged.count(tag) == plain.count(tag) > 0


def test_the_templates_tool_list_counts_toward_the_context():
    short, long = (make_lab(QWEN, description="word " * count).context().used for count in (1, 201))
    assert long - short == 250


@pytest.mark.parametrize(
    "source",
    [
        CHATML,
        QWEN.replace("{{ call.function.arguments | tojson }}", "{{ call.function.arguments | xmlattr }}"),
        QWEN.replace("<tool_call>", "<invoke>"),
        "{% if tools %}{{ raise_exception('No tools') }}{% endif %}" + CHATML,
    ],
    ids=["ignores tools", "xml arguments", "unknown tag", "rejects tools"],
)
def test_a_template_without_a_usable_format_gets_the_generic_prompt(source):
    lab = make_lab(source, QWEN_CALL, "Done.")
    reply = lab.ask("Mark it as jam")
    request = lab.model.backend.requests[0]
    assert len(reply.calls) == 1 and not request.tools and "label_jar" in request.messages[0].content


def test_a_template_that_only_describes_its_calls_gets_the_default_call():
    assert read_tool_format(ChatTemplate(SMOLLM3)).sample_call == DEFAULT_CALL


def test_tojson_keeps_key_order_and_characters():
    tools = [{"z": "<é>", "a": 1}]
    prompt = ChatTemplate("{{ tools | tojson }}").render_prompt([Message("user", "Hi")], tools=tools)
    assert prompt == json.dumps(tools, ensure_ascii=False)
