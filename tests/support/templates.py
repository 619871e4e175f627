"""Small chat templates that write as the model families do."""

_TURNS = """\
{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}{% for each in message.tool_calls or [] %}{% set call = each.function %}CALL{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
OPENING{% endif %}"""


def _each_argument(text):
    return "{% for key, value in call.arguments.items() %}" + text + "{% endfor %}"


def template(call="", opening=""):
    return _TURNS.replace("CALL", call).replace("OPENING", opening)


def with_past_thoughts(text):
    thought = "{{ '<think>' + message.reasoning + '</think>' if message.reasoning }}"
    return text.replace("{{ message.content }}", thought + "{{ message.content }}")


HERMES = '<tool_call>\n{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}\n</tool_call>'
XML = "<tool_call>\n<function={{ call.name }}>" + _each_argument("<parameter={{ key }}>{{ value }}</parameter>")
ARG_TAGS = "<tool_call>{{ call.name }}" + _each_argument("<arg_key>{{ key }}</arg_key><arg_value>{{ value }}")
LLAMA = '{"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}<|eot_id|>'
PYTHONIC = "[{{ call.name }}(" + _each_argument('{{ key }}="{{ value }}"') + ")]"
DEEPSEEK = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ call.name + '\n' + call.arguments }}"
KIMI = "<|tool_calls_section_begin|>{{ [].append(call) }}"  # The sandbox forbids that.
GEMMA = "<|channel>thought<channel|><|tool_call>call:{{ call.name }}"
MINIMAX = '<minimax:tool_call><invoke name="{{ call.name }}">'
MISTRAL = "{{ raise_exception('id') if each.id | length != 9 }}[TOOL_CALLS]{{ call.name }}[ARGS]"
MISTRAL_LIST = '[TOOL_CALLS] [{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}]'
LFM = "<|tool_call_start|>" + PYTHONIC + "<|tool_call_end|>"
HARMONY = " to=functions.{{ call.name }}<|channel|>commentary <|constrain|>json<|message|>{}{# <|channel|>analysis #}"

ALWAYS = "<think>\n"
OPENS_UNLESS_TOLD = "<think>{{ '</think>' if enable_thinking is false }}"
THINKS_UNLESS_TOLD = "{{ '<think></think>' if enable_thinking is false }}"
ON_REQUEST = "<think>{{ '' if enable_thinking else '</think>' }}"
THINKS_UNLESS_SYSTEM_SAYS = "{{ '<think></think>' if messages[0].content == '/no_think' }}"
ONLY_STRIPS = "{% set _ = messages[-1].content.split('</think>') %}"
