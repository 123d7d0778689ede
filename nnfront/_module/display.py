"""What the tree and the summary share: sizes in words, and HTML that takes the page's colours."""

from __future__ import annotations

import html
from collections.abc import Iterable

from .._cells.cells import Cell, Parameter
from .call_stack import printable

# Only translucent colours, so that any theme shows through.
_STYLE = """
.nnfront{font:13px/1.65 ui-monospace,Menlo,Consolas,monospace;max-width:72em;overflow-x:auto}
.nnfront i{font-style:normal;opacity:.7}
.nnfront mark{color:inherit;background:#8884;border-radius:.7em;padding:0 .6em;font-size:85%}
.nnfront .frozen{background:#3b82f655}
.nnfront .tied{background:#f59e0b55}
.nnfront small{float:right;font-size:100%;margin-left:2em}
.nnfront summary{display:list-item;cursor:pointer;list-style:none}
.nnfront summary::-webkit-details-marker{display:none}
.nnfront summary::before{content:"\\25B8";position:absolute;left:.2em;opacity:.7}
.nnfront [open]>summary::before{content:"\\25BE"}
.nnfront summary,.nnfront dt{position:relative;padding:0 .4em 0 1.3em;margin:0;float:none;\
width:auto;font-weight:400;overflow-wrap:anywhere}
.nnfront summary:hover,.nnfront dt:hover{background:#8882}
.nnfront dl{margin:0 0 0 .5em;padding:0 0 0 .7em;border-left:1px solid #8885}
.nnfront p{margin:.5em 0 0;text-align:left}
.nnfront table{border-collapse:collapse;margin:0;font:inherit;color:inherit}
.nnfront th,.nnfront td{text-align:left;padding:.1em .8em;white-space:pre}
.nnfront th{border-bottom:1px solid #8888}
.nnfront :is(th,td):nth-child(n+4){text-align:right}
.nnfront tbody tr:nth-child(even){background:#8881}
""".replace("\n", "")


def page(body: str) -> str:
    # The two other classes keep a notebook from reading names with dollar signs as mathematics.
    classes = "nnfront tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>{body}</div>'


def escape(text: str) -> str:
    return html.escape(printable(text))


def count_values(cells: Iterable[Cell]) -> int:
    return sum(int(cell.size) for cell in cells)


def count_trainable(parameters: Iterable[Parameter]) -> int:
    return count_values(parameter for parameter in parameters if parameter.requires_grad)


def count_bytes(cells: Iterable[Cell]) -> int:
    return sum(cell.size * cell.dtype.itemsize for cell in cells)


def rounded(amount: float, unit: str) -> str:
    """Three digits and a prefix.

    >>> rounded(46_758_048, "B"), rounded(999_999, "FLOPs")
    ('46.8 MB', '1 MFLOPs')
    """
    amount = float(f"{amount:.3g}")
    power = sum(amount >= 1000**exponent for exponent in range(1, 6))
    return f"{amount / 1000**power:g} {' kMGTP'[power].strip()}{unit}"


def describe_totals(parameters: int, trainable: int, nbytes: int) -> str:
    return (
        f"{parameters:,} parameters, {trainable:,} trainable; {rounded(nbytes, 'B')} with buffers"
    )
