"""Records how transformers renders templates, in tests/fixtures/text.

    chat_templates.py DATA_FOLDER

jinja.json has the output of small templates that each use a few features. chat_hashes.json has
a hash for each of the folder's chat_templates/ on each file of conversations in its chat/.
"""

import datetime
import json
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import jinja2
import xxhash
from transformers.utils import chat_template_utils

FIXTURES = Path(__file__).parents[2] / "tests/fixtures/text"
TODAY = datetime.datetime(2026, 3, 4)
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "system": "system"}
VARIABLES = {
    "n": 7,
    "s": " héllo, Wörld\n",
    "xs": [3, 1, 2],
    "huge": 10**20,
    "d": {"b": 1.0, "a": [True, None, "it's"], "items": {"é": '"q"\\\n\x01\x7f👍\u00a0'}, "e": {}},
    "people": [{"name": "Bo", "age": 30}, {"name": "al", "age": 4, "pet": {"kind": "cat"}}],
}
# Each is printed. Those that Python rejects must be refused.
EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 3 ** 2, -2 ** 2, 2 ** -1, 7.5 // 2
1.0, 0.1 + 0.2, 1e16, 1e15, 1.5e-5, 0.0001, -0.0, 1e308 * n, true + 1, huge, -7.5 % 2
'a' ~ 1 ~ none ~ missing ~ true, 'a' 'b', 'ab' * 2, [1] + [2], 2 * [0], (1,), (), 'x' * -1
'\n\t\\\'\x41\u00e9\101\d', "it's", ['it\'s "x"'], {'a': 1, 'b': {'c': 2}, 'a': 3}, [missing]
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], [1] != (1,), none == missing
1 in xs, 'a' in d, 'é' in s, 9 not in xs, 'x' in missing, not 1 in xs, {'a': 1} == {'a': 1}
0 or 'x', '' and 1, 1 and 2, not [], 'y' if n > 9 else 'n', 1 if false else 2 if true else 3
'never' if false
xs[0], xs[-1], xs[9], xs.1, xs[1:], xs[::-1], xs[:-1], xs[5:0:-2], xs[-9:9], xs[2:1], xs[:]
s[2], s[1:4], s[::-2], s[-1], people[1].pet.kind, people.0['name'], none.x, d.z, n[0]
d
d | tojson
d | tojson(indent=2), [] | tojson(indent=2), {1: 2, none: 3} | tojson, huge | tojson
d | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))
d.items is mapping, d['items'] is mapping, d.get('b'), d.get('z'), d.get('z', 5), d.keys() | list
d.values() | first, d.items() | last, d | items | list, missing | items | list, d | length
s.strip(), s.lstrip(), s.rstrip('\nd'), s.upper(), s.lower(), s.title(), 'éA b'.capitalize()
s.split(), s.split('l'), s.split('l', 1), s.rsplit('l', 1), ' a b c '.split(none, 1), ''.split()
s.replace('l', 'L'), s.replace('l', '', 2), s.find('W'), s.find('z'), s.count('l'), '-'.join('ab')
s.startswith(' h'), s.endswith(('x', '\n')), 'a\r\nb\n\nc\n'.splitlines(), '<{}>{}'.format(n, 'x')
s | trim, s | length, s | upper, s | lower, "o'neil a-b" | title, n | string, 'aXa' | trim('a')
xs | sort, xs | sort(reverse=true), xs | max, xs | min, xs | sum, xs | reverse | list, s | reverse
xs | join(', '), people | join('/', attribute='name'), xs | first, [] | first, 'ab' | list
people | sort(attribute='name') | map(attribute='name') | list, ['a', 'A', 'b'] | unique | list
people | selectattr('age', 'gt', 5) | list, people | rejectattr('pet') | list, d | dictsort
people | map(attribute='pet.kind', default='-') | join, xs | map('string') | list, -3 | abs
xs | select('odd') | list, xs | reject('equalto', 1) | list, xs | select('in', [2]) | list
'always' if [] | select else 'empty', none | select | list, missing | length, missing | list
missing | default('x'), none | d('x'), '' | default('x', true), missing | default, s | safe ~ 1
'42' | int, ' 4.9 ' | int, 'x' | int, 'x' | int(7), -2.7 | int, '1.5' | float, none | float
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('> ', true, true), 'a b' | replace(' ', '_')
n is number, n is integer, n is float, true is number, true is integer, s is string, d is mapping
s is iterable, d is sequence, n is iterable, missing is iterable, none is none, n is not defined
true is true, 1 is true, false is boolean, n is odd, n is divisibleby 7, n is sameas true
range(3) | list, range(5, 0, -2) | list, dict(**d.e), dict([('a', 1)], b=2), range is defined
strftime_now('%d %b %Y, %A %B %-d %j'), -xs[0], 'a' + 'b ' | trim + 'c', not n is odd
dict(a=1), dict(people[0], **{'age': n}), xs | join(**{'d': '+'})
missing.x
missing + 'a'
'a' + 1
none + 'a'
1 // 0
missing | tojson
xs | select | length
1 in 'a'
'a' in none
1 < 'a'
xs.append(1)
range(100001)
raise_exception('no')
1 +
"""
STATEMENTS = [
    "a  \n  {% if true %}  \n  b\n  {% endif %}\n\n c {# note #}\n  {# note #}\nd\n",
    "a \n {%- if true -%} \n b \n {{- 1 -}} \n {#- x -#} \n{%+ endif +%}\n  {{ 2 }}\n\n",
    "  {% if true %}a\r\n\t{% endif %}\r\n {%+ if true %}{{ 'b\r\nc' }} {% endif %} { } }} %}",
    "{% raw %}\n{{ a }} {% b %}\n  {% endraw %}\n{{ '}}' }}{{ {'a': {'b': 1}}}}",
    "{% if n < 5 %}a{% elif n < 9 %}b{% else %}c{% endif %}{% if false %}{% else %}d{% endif %}",
    "{% for x in xs %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem] }}{% endfor %}",
    "{% for x in xs if x > 1 %}{{ x }}{{ ',' if not loop.last }}{% endfor %}"
    "{% for x in missing %}a{% else %}none{% endfor %}{% for c in 'aé' %}{{ c }}.{% endfor %}",
    "{% for x in xs %}{% if x == 3 %}{% continue %}{% endif %}{{ x }}{% break %}{% endfor %}",
    "{% for k, v in d.items() %}{{ k }}{% set outer = loop %}{% for x in xs %}"
    "{{ outer.index }}{{ loop.index }}{% endfor %}{{ loop.index }};{% endfor %}",
    "{% for x in xs %}{{ n }}{% set n = x %}{{ n }}{% endfor %}{{ n }}{{ x }}"
    "{% if true %}{% set n = 0 %}{% endif %}{{ n }}{% set a, (b, c) = 1, (2, 3) %}{{ a + b + c }}",
    "{% set ns = namespace(sum=0) %}{% for x in xs %}{% set ns.sum = ns.sum + x %}{% endfor %}"
    "{{ ns.sum }}{{ ns.other }}",
    "{% set block %} a{{ n }} {% endset %}[{{ block }}]{% set b | trim | upper %} b {% endset %}"
    "{{ b }}{% filter upper %}c{% endfilter %}{% generation %}d{% endgeneration %}",
    "{% macro f(a, b=n + 1) %}{{ a }}{{ b }}{{ x }}{{ late }}{% endmacro %}{% set late = '!' %}"
    "{% for x in [1] %}{{ f(1) }} {{ f(1, 2) }} {{ f(b=3) + f(missing, missing) }}{% endfor %}",
    "{% macro down(i) %}{{ i }}{{ down(i - 1) if i }}{% endmacro %}{{ down(20) }}",
    "{% set a, b = xs %}",
    "{% set d.b = 1 %}",
    "{% for x in none %}{% endfor %}",
    "{% if true %}",
    "{% endfor %}",
    "{{ 'open }}",
    "{# open",
]


def render(source: str, **variables: object) -> str | None:
    """None if the template fails."""
    try:
        return chat_template_utils._compile_jinja_template(source).render(**variables)
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError):
        return None


def message_of(turn: dict[str, str]) -> dict[str, Any]:
    """From ShareGPT's form."""
    if turn["from"] != "function_call":
        return {"role": ROLES[turn["from"]], "content": turn["value"]}
    call = {"type": "function", "function": json.loads(turn["value"])}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def read_conversations(path: Path) -> list[dict[str, Any]]:
    content = path.read_bytes()
    rows = json.loads(content) if path.suffix == ".json" else map(json.loads, content.splitlines())
    conversations = []
    for row in rows:
        messages = row.get("messages") or [message_of(turn) for turn in row["conversations"]]
        for message in messages:
            message["content"] = message.get("content") or ""
            for call in (call["function"] for call in message.get("tool_calls", [])):
                if isinstance(call["arguments"], str):
                    call["arguments"] = json.loads(call["arguments"])
        tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
        offered = [
            t if "function" in t else {"type": "function", "function": t} for t in tools or []
        ]
        conversations.append({"messages": messages, "tools": offered or None})
    return conversations


def hash_renders(source: str, conversations: list[dict[str, Any]]) -> str:
    """Over each conversation without and then with a generation prompt."""
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}
    texts = [
        render(source, add_generation_prompt=as_prompt, **conversation, **tokens) or "(refused)"
        for conversation in conversations
        for as_prompt in (False, True)
    ]
    return xxhash.xxh3_64_hexdigest("".join(texts).encode())


def main() -> None:
    data = Path(sys.argv[1])
    sources = [f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().splitlines()] + STATEMENTS
    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: TODAY)):
        cases = {source: render(source, **VARIABLES) for source in sources}
        hashes = {
            template.name: {
                file.name: hash_renders(template.read_text(), read_conversations(file))
                for file in sorted(data.glob("chat/*"))
            }
            for template in sorted(data.glob("chat_templates/*.jinja"))
        }
    jinja = {"variables": VARIABLES, "cases": cases}
    for name, content in [("jinja.json", jinja), ("chat_hashes.json", hashes)]:
        (FIXTURES / name).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
