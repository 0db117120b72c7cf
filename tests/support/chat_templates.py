"""Chat templates in the styles of well-known models, each with the form that it gives an answer."""

CHATML_TURN = "{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
CHATML_PROMPT = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"

# Like Qwen 3: only answers after the last question keep a think block, so no prefix is stable.
THINKING = """
{%- set last = namespace(question=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index %}{% endif %}{% endfor %}
{%- if tools %}{{ '<|im_start|>system\n' ~ tools | tojson ~ '<|im_end|>\n' }}{% endif %}
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' }}
  {%- if m.role == 'assistant' and loop.index > last.question %}
    {{- '<think>\n' ~ m.reasoning_content ~ '\n</think>\n\n' }}
  {%- endif %}
  {{- (m.content or '').split('</think>')[-1] }}
  {%- for call in m.tool_calls %}{{ '<tool_call>' ~ call.function | tojson ~ '</tool_call>' }}{% endfor %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""

STYLES = {
    "chatml": ("{% for m in messages %}" + CHATML_TURN + "{% endfor %}" + CHATML_PROMPT, "{}<|im_end|>"),
    "without a generation prompt": ("{% for m in messages %}" + CHATML_TURN + "{% endfor %}", "{}<|im_end|>"),
    "by index": (
        "{% for i in range(messages | length) %}{% set m = messages[i] %}" + CHATML_TURN + "{% endfor %}",
        "{}<|im_end|>",
    ),
    "collected first": (
        "{% set all %}{% for m in messages %}" + CHATML_TURN + "{% endfor %}{% endset %}"
        "{{ all }}" + CHATML_PROMPT,
        "{}<|im_end|>",
    ),
    "generation blocks": (
        "{% for m in messages %}{{ m.role + ':\n' }}{% if m.role != 'assistant' %}{{ m.content }}"
        "{% continue %}{% endif %}"
        "{% generation %}{{ m.content + '<|im_end|>!' }}{% endgeneration %}{% endfor %}",
        "{}<|im_end|>!",
    ),
    "generation blocks in a macro": (
        "{% macro say(m) %}{{ m.role + ':\n' }}{% generation %}{{ m.content + eos_token }}{% endgeneration %}"
        "{% endmacro %}{% for m in messages %}{{ say(m) }}{% endfor %}",
        "{}<|im_end|>",
    ),
    "llama 3": (
        "{{ bos_token }}{% for m in messages %}{{ '<|start_header_id|>' + m.role + '<|end_header_id|>\n\n' }}"
        "{{ m.content | trim }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}",
        "{}<|eot_id|>",
    ),
    "gemma": (
        "{% for m in messages[1:] %}<start_of_turn>{{ 'model\n' if m.role == 'assistant' else 'user\n' }}"
        "{% if loop.first %}{{ messages[0].content + '\n\n' }}{% endif %}{{ m.content | trim }}"
        "{{ '<end_of_turn>\n' }}{% endfor %}",
        "{}<end_of_turn>",
    ),
    "phi 3": (
        "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + '<|end|>\n' }}{% endfor %}"
        "{{ '<|assistant|>\n' if add_generation_prompt else eos_token }}",
        "{}<|end|>",
    ),
    "header in the question": (
        "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content + eos_token }}"
        "{% else %}{{ 'Q: ' + m.content + '\nA:\n' }}{% endif %}{% endfor %}",
        "{}<|im_end|>",
    ),
    "think block in the prompt": (
        "{% for m in messages %}" + CHATML_TURN + "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>\n' }}{% endif %}",
        "{}<|im_end|>",
    ),
}
STYLE_TOKENS = [
    *("<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    *("<start_of_turn>", "<end_of_turn>", "<|end|>"),
]

# For a tokenizer that puts a space before a text.
SENTENCEPIECE_STYLES = {
    "llama 2": (
        "{% for m in messages[1:] %}{% if m.role == 'assistant' %} {{ m.content.strip() }} {{ eos_token }}"
        "{% else %}{{ bos_token }}[INST] "
        "{% if loop.first %}<<SYS>>{{ messages[0].content }}<</SYS>>{% endif %}"
        "{{ m.content }} [/INST]{% endif %}{% endfor %}",
        " {} </s>",
    ),
    "mistral, with the system prompt in the last question": (
        "{{ bos_token }}{% for m in messages[1:] %}"
        "{% if m.role == 'assistant' %} {{ m.content + eos_token }}"
        "{% else %}[INST] {{ messages[0].content if loop.revindex <= 2 }}{{ m.content }}[/INST]{% endif %}"
        "{% endfor %}",
        " {}</s>",
    ),
    "zephyr": (
        "{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + eos_token + '\n' }}"
        "{% if loop.last and add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}{% endfor %}",
        "{}</s>",
    ),
}
