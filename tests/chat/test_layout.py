"""Chat layouts against apply_chat_template, with templates that behave as the published ones do."""

import json

import pytest
from tokenizer.small_tokenizers import FORMS, write_config
from transformers import AutoTokenizer

CHATML_TURN = r"{{ '<|im_start|>' + m.role + '\n' + content + '<|im_end|>\n' }}"
CHATML_PROMPT = r"{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
CHATML = "{% for m in messages %}{% set content = m.content %}" + CHATML_TURN + "{% endfor %}"
WITH_DEFAULT = r"""
{%- if tools %}{{ '# Tools' }}{% for tool in tools %}{{ tool | tojson }}{% endfor %}
{%- elif messages[0]['role'] != 'system' %}
  {{- '<|im_start|>system\nYou\'re a "helper".<|im_end|>\n' }}
{%- endif %}"""
THINKING = (
    r"""
{%- set ns = namespace(last_query_index=messages | length - 1) %}
{%- for m in messages if m.role == 'user' %}
  {%- set ns.last_query_index = messages.index(m) %}
{%- endfor %}
{%- for m in messages %}
  {%- set content, reasoning = m.content, '' %}
  {%- if m.role == 'assistant' and '</think>' in content %}
    {%- set reasoning = content.split('</think>')[0].split('<think>')[-1].strip('\n') %}
    {%- set content = content.split('</think>')[-1].lstrip('\n') %}
  {%- endif %}
  {%- if m.role == 'assistant' and loop.index0 > ns.last_query_index and (loop.last or reasoning) %}
    {%- set content = '<think>\n' + reasoning + '\n</think>\n\n' + content.lstrip('\n') %}
  {%- endif %}
"""
    + CHATML_TURN
    + "{% endfor %}"
)
LLAMA3 = r"""
{%- for m in messages %}
  {{- '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}
"""
DATED = r"""
{#- The system's turn is always written. #}
{{- '<|start_header_id|>system<|end_header_id|>\n\n' + 'Cutting Knowledge Date: December 2023\n' }}
{{- 'Today Date: ' + '26 Jul 2024' + '\n\n' }}
{%- if messages[0].role == 'system' %}
  {{- messages[0].content | trim }}{% set messages = messages[1:] %}
{%- endif %}{{ '<|eot_id|>' }}"""
INSTRUCT = """{{ bos_token }}{% for m in messages if m.role != 'system' %}
{%- if m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %} {{ m.content }}</s>{% endif %}
{%- endfor %}"""

TEMPLATES = {
    "chatml": ("qwen2", CHATML + CHATML_PROMPT),
    "default system": ("qwen2", WITH_DEFAULT + CHATML + CHATML_PROMPT),
    "qwen3": ("qwen2", THINKING + CHATML_PROMPT),
    "llama3": ("llama3", "{{ bos_token }}" + LLAMA3),
    "llama3.1": ("llama3", "{{ bos_token }}" + DATED + LLAMA3),
}


def chat(*turns):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[turn[0]], "content": turn[2:]} for turn in turns]


PLAIN = chat("u:Who waits?", "a:None waits.", "u:Why not?", "a:Ranks march in step")
CHATS = [
    PLAIN,
    chat("s: Be brief.\n", "u:\n e\u0301 12345 ", "a:\n\n spaced\x1c\u2003", "s:More", "u:", "a:"),
    chat("u:1", "a:<think>\nhm\n</think>\n\nno", "u:2", "a:so</think>\nyes", "a:and", "a:\nlast"),
    chat("a:Unasked"),
    chat("u:Only a question"),
]


def make_tokenizer(folder, form, template):
    FORMS[form](folder)
    reference = AutoTokenizer.from_pretrained(folder)
    if form == "qwen2":
        reference.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<|im_end|>"]})
        reference.add_tokens(["<think>", "</think>"])
    reference.chat_template = template
    reference.save_pretrained(folder)
    return reference


def expect_same_chats(probe, folder, reference, chats, **settings):
    _, *answers = probe({"load": folder}, *({"chat": messages} | settings for messages in chats))
    for messages, ours in zip(chats, answers, strict=True):
        assert "error" not in ours
        for key, is_prompt in (("ids", False), ("prompt", True)):
            theirs = reference.apply_chat_template(messages, add_generation_prompt=is_prompt)
            assert ours[key] == theirs["input_ids"], reference.decode(ours[key])
    first = answers[0]
    labelled = [i for i, reply in zip(first["ids"], first["reply"], strict=True) if reply]
    return reference.decode(labelled).replace(reference.decode(first["end"]), "|")


@pytest.mark.parametrize("name", TEMPLATES)
def test_recognised(probe, tmp_path, name):
    reference = make_tokenizer(tmp_path, *TEMPLATES[name])
    thinking = "<think>\n\n</think>\n\n" if name == "qwen3" else ""
    replies = f"None waits.|{thinking}Ranks march in step|"
    assert expect_same_chats(probe, tmp_path, reference, CHATS) == replies
    if name in ("chatml", "llama3"):
        (tmp_path / "chat_template.jinja").unlink()
        assert expect_same_chats(probe, tmp_path, reference, CHATS, layout=name) == replies


def test_another_template_is_refused_and_can_be_stated(probe, tmp_path):
    reference = make_tokenizer(tmp_path, "llama2", INSTRUCT)
    error = probe({"load": tmp_path}, {"chat": PLAIN})[1]["error"]
    assert "neither ChatML nor Llama 3's. State the layout in the deck: chat.layout=" in error
    stated = {"start": "<s>", "user": "[INST] {content} [/INST]", "assistant": " {content}</s>"}
    _, ours = probe({"load": tmp_path}, {"chat": PLAIN, "layout": "custom"} | stated)
    assert ours["ids"] == reference.apply_chat_template(PLAIN)["input_ids"]
    labelled = [i for i, reply in zip(ours["ids"], ours["reply"], strict=True) if reply]
    assert (
        reference.decode(labelled).replace("</s> ", "</s>")
        == "None waits.</s>Ranks march in step</s>"
    )


@pytest.mark.parametrize(
    ("template", "request_", "message"),
    [
        ("", {}, "chat.layout: the tokenizer has no chat template. State the layout"),
        (CHATML.replace("'\\n'", "'<|im_sep|>'"), {}, "not supported: it writes '<|im_sep|>'"),
        ("Be kind." + CHATML, {}, "not supported: it writes 'Be kind.'"),
        ("{{ bos_token }}" + CHATML, {}, "not supported: it uses bos_token"),
        (
            "{# was: loop.index0 > ns.last_query_index #}" + THINKING.replace(" > ns", " != ns"),
            {},
            "not supported: it writes ' </think>  '",
        ),
        (LLAMA3, {}, "not supported: it does not use bos_token"),
        (CHATML, {"chat": chat("u:a", "t:b")}, "role 'tool': tool calls are not supported"),
        (CHATML, {"layout": "llama3"}, "'<|eot_id|>', in which the tokenizer finds no special"),
        (CHATML, {"layout": "custom"}, "custom needs chat.user to hold {content} once"),
        (CHATML, {"user": "{content}"}, "the turns' patterns are for custom, not auto"),
    ],
)
def test_refusals(probe, tmp_path, template, request_, message):
    probe({"load": "bytes"}, {"add": "<|im_end|>"}, {"save": tmp_path})
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    write_config(tmp_path, **config, chat_template=[{"name": "default", "template": template}])
    assert message in probe({"load": tmp_path}, {"chat": PLAIN} | request_)[1]["error"]


@pytest.mark.slow
def test_smollm2_on_real_chats(probe, real_data, tmp_path):
    reference = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    reference.save_pretrained(tmp_path)
    lines = [line for file in real_data.glob("chat/*") for line in file.read_text().splitlines()]
    chats = CHATS + [json.loads(line)["messages"] for line in lines]
    assert (
        expect_same_chats(probe, tmp_path, reference, chats) == "None waits.|Ranks march in step|"
    )
