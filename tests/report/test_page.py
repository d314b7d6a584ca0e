import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import pytest

from smoothflow.messages import listed
from smoothflow.report.formatting import format_cell
from smoothflow.report.page import Finding, Page, Picture, Section, Table, Tile, Verdict
from smoothflow.report.style import label, panels

MARKUP = '"><script>{{ 1 }}</script>'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def page_with(text):
    figure, (axis,) = panels()
    axis.set_xlabel(label(text, limit=100))
    blocks = [text, Finding("bad", text), Table([text], [[text]], caption=text)]
    return Page(
        text,
        [Section(text, [*blocks, Picture(figure, text)])] * 3,
        subtitle=text,
        verdict=Verdict("good", text, [Finding("note", text)]),
        tiles=[Tile(text, text, text)],
        footer=text,
    )


def test_text_stays_text_and_the_page_needs_nothing_else():
    parsed, harmless = Parsed(page_with(MARKUP).html()), Parsed(page_with("word").html())
    assert [tag for tag, _ in parsed.tags] == [tag for tag, _ in harmless.tags]
    assert "".join(parsed.texts).count(MARKUP) == "".join(harmless.texts).count("word")
    links = [a[name] for _, a in parsed.tags for name in ("src", "href") if name in a]
    assert links and all(link.startswith(("data:", "#")) for link in links)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [MARKUP, r"cost $\x_ in $", "体重"])
def test_plot_labels_reach_the_picture_as_written(text):
    before = dict(matplotlib.rcParams)
    source = next(a["src"] for tag, a in Parsed(page_with(text).html()).tags if tag == "img")
    picture = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
    assert text in picture.itertext()
    assert dict(matplotlib.rcParams) == before


def test_numbers_and_lists_read_well():
    values = [1234567, -0.000123456, 12345.6, float("nan"), None, True]
    assert list(map(format_cell, values)) == [
        "1,234,567",
        "−0.0001235",
        "12,346",
        "nan",
        "",
        "True",
    ]
    assert [listed("abcdef"[:n]) for n in (1, 2, 6)] == ["a", "a and b", "a, b, c and 3 more"]
