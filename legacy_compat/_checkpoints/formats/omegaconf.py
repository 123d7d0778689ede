"""The settings of OmegaConf and Hydra, as dicts and lists with their references filled in."""

import re
from typing import Any

from ..reading import Reading
from ..records import Record

CONTAINERS = ("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig")

# Such as ${model.width} or ${..sizes[0]}. Not ${oc.env:HOME}, which would call a function.
_REFERENCE = re.compile(r"\$\{(\.{0,100})(\w[\w.\-\[\]]{0,1000})\}")
_MAX_HOPS = 100
_UNKNOWN = object()


def simplify(containers: list[Record], reading: Reading) -> None:
    """Give each container its ``plain`` content."""
    settings = _Settings(reading)
    for container in containers:
        content = container.attributes.get("_content")
        if isinstance(content, dict | list):
            reading.values.spend(len(content), "its settings")
        if isinstance(content, dict):
            container.plain = {key: settings.value(node) for key, node in content.items()}
        elif isinstance(content, list):
            container.plain = [settings.value(node) for node in content]


def _field(node: Any, name: str) -> Any:
    return node.attributes.get(name) if type(node) is Record else None


def _stored(node: Any) -> Any:
    """A node's value as written. A container that has content stands for itself."""
    if type(node) is not Record or not node.name.startswith("omegaconf."):
        return node
    if node.name in CONTAINERS:
        content = _field(node, "_content")
        return node if isinstance(content, dict | list) else content
    return node.attributes.get("_val", node)


class _Settings:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._filled: dict[Record, Any] = {}

    def value(self, node: Any) -> Any:
        """Text whose references cannot all be followed stays as it was written."""
        filled = self._fill(node, 0)
        return _stored(node) if filled is _UNKNOWN else filled

    def _fill(self, node: Any, hops: int) -> Any:
        text = _stored(node)
        if type(node) is not Record or type(text) is not str or "${" not in text:
            return text
        if node not in self._filled:
            self._filled[node] = _UNKNOWN  # which is what a cycle finds
            if hops < _MAX_HOPS and "\\${" not in text:
                self._filled[node] = self._fill_text(node, text, hops + 1)
        return self._filled[node]

    def _fill_text(self, node: Record, text: str, hops: int) -> Any:
        self._reading.values.spend(len(text), "its settings")
        if whole := _REFERENCE.fullmatch(text):
            return self._follow(node, whole, hops)
        values = [self._follow(node, found, hops) for found in _REFERENCE.finditer(text)]
        are_simple = all(isinstance(value, str | int | float | None) for value in values)
        if not are_simple or len(values) != text.count("${"):
            return _UNKNOWN
        self._reading.values.spend(sum(len(str(value)) for value in values), "its settings")
        parts = map(str, values)
        return _REFERENCE.sub(lambda _: next(parts), text)

    def _follow(self, node: Any, reference: re.Match[str], hops: int) -> Any:
        dots, path = reference.groups()
        for _ in range(len(dots) or _MAX_HOPS):
            if not dots and _field(node, "_parent") is None:
                break
            node = _field(node, "_parent")
        for key in re.findall(r"[\w\-]+", path):
            content = _field(node, "_content")
            if isinstance(content, list) and key.isdecimal() and int(key) < len(content):
                node = self._fill(content[int(key)], hops)
            elif isinstance(content, dict) and key in content:
                node = self._fill(content[key], hops)
            else:
                return _UNKNOWN
        return node
