"""The HTML of a model and of its summary."""

from html.parser import HTMLParser

import numpy as np
import pytest

import nnfront as nn


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_tree_has_shapes_counts_and_marks():
    block = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.BatchNorm1d(4).eval())
    model = nn.ModuleDict(
        {"embed": nn.Embedding(300, 4), "a": block, "b": block, "head": nn.Linear(4, 300, False)}
    )
    model.head.weight = model.embed.weight
    block.owner = model
    text = Page(model).text
    for expected in [
        "weight: (300, 4) float32 tied to head.weight 1,200",
        "weight: (300, 4) float32 tied to embed.weight 1,200",
        "a: Sequential partly frozen 28",
        "b: Sequential shared with a",
        "owner: ModuleDict shared with the model",
        "bias: (4,) float32 frozen 4",
        "running_mean: (4,) float32 buffer",
        "eval 8",
        "1,228 parameters, 1,208 trainable",
    ]:
        assert expected in text


def test_users_text_stays_text():
    markup = "<script>&amp;"
    members = {"extra_repr": lambda _: markup, "forward": lambda _, x: x}
    layer = type(markup, (nn.Module,), members)()
    layer.register_parameter(markup, nn.Parameter(np.ones(1)))
    layer.tied = layer.get_parameter(markup)
    model = nn.Sequential({markup: layer, "\x1b[2J": nn.Identity(), "again": layer})
    summary = nn.summary(model, np.ones(1))
    for page in Page(model), Page(summary):
        assert "script" not in page.tags and markup in page.text and "\x1b" not in page.text
    assert "\x1b" not in str(summary)


def test_the_tree_needs_no_values():
    layer = nn.Linear(3, 2)
    layer.weight.value.delete()
    assert "(2, 3) float32" in Page(layer).text


@pytest.mark.exhaustive
def test_a_thousand_layers_stay_small():
    alike = nn.Sequential(*(nn.LayerNorm(2) for _ in range(1000)))
    assert "0-999: 1000 \N{MULTIPLICATION SIGN} LayerNorm" in Page(alike).text
    assert len(alike._repr_html_()) < 3_000
    for layer in alike[::2]:
        layer.eps = 0.1
    assert len(alike._repr_html_()) < 400_000
