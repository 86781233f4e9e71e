"""A report's lines, on a terminal and on a page."""

import re

from archive.cli import output
from archive.text.lines import Line, Part, Style, and_more, labelled
from archive.web.rendering import environment

LINES = [
    Line("code", [Part("a.py:3", target=3), None, "", Part("x   = <y>", Style.CODE)]),
    *labelled("nothing", [None, "", and_more(0)]),
    *labelled("also", ["`as typed`\x1b", [Part("Run `this`.", Style.PROSE)], and_more(1200)]),
]


def test_a_terminal_aligns_the_lines_beside_their_labels(capsys):
    output.print_lines(LINES)
    assert capsys.readouterr().out.splitlines() == [
        "code  a.py:3   x   = <y>",
        "also  `as typed`\\x1b",
        "      Run `this`.",
        "      and 1,200 more",
    ]


def test_a_page_links_targets_and_marks_code():
    layout = environment(is_live=True).get_template("parts/lines.html").module
    html = layout.report(LINES, lambda line: f"/source?line={line}")
    assert re.findall("<dt>(.*?)</dt>", html) == ["Code", "Also"]
    assert html.count("<dd>") == html.count("</dd>") == 2
    assert re.findall('<div class="spaced">(.*?)</div>', html) == [
        '<a href="/source?line=3">a.py:3</a>   <code>x   = &lt;y&gt;</code>',
        "`as typed`\\x1b",
        "Run <code>this</code>.",
        "and 1,200 more",
    ]
