"""Columns of Python dicts or JSON objects, whose fields are extracted one at a time.

Arrow would convert every field, and fail if an unrelated one mixes types.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from irspark.sources.field_paths import Children


class JsonObject(list[tuple[str, Any]]):
    """The key-value pairs of a JSON object, in which a duplicate key is not overwritten."""

    def items(self) -> Iterator[tuple[str, Any]]:
        return iter(self)


def is_object(value: Any) -> bool:
    return isinstance(value, Mapping | JsonObject)


def has_objects(values: Any) -> bool:
    """Return whether the first of `values` is an object, or a list of objects."""
    return is_object(_get_first_element(values))


class ObjectColumn:
    """A column whose values are objects, or lists of objects."""

    def __init__(self, values: Any) -> None:
        # A parsed JSON document has no other owner, and takes far less memory when serialised.
        is_parsed_json = isinstance(_get_first_element(values), JsonObject)
        self._values = pickle.dumps(values) if is_parsed_json else values
        self._children: dict[tuple[str, ...], Children] = {}

    def extract_values(self, keys: Sequence[str]) -> list[Any]:
        """Return each row's value at `keys`, or a list of them where the path enters a list."""
        return [_to_dicts(_extract_value(row, keys)) for row in self._load_rows()]

    def list_children(self, keys: Sequence[str]) -> Children:
        """Return the keys of the objects at `keys`, over all rows."""
        if (path := tuple(keys)) not in self._children:
            names: dict[str, None] = {}
            in_array = False
            for row in self._load_rows():
                value = _extract_value(row, keys)
                for element in filter(is_object, value if _is_list(value) else [value]):
                    names.update((str(key), None) for key, _ in element.items())
                    in_array |= element is not value
            self._children[path] = Children(list(names), in_array)
        return self._children[path]

    def _load_rows(self) -> Any:
        return pickle.loads(self._values) if isinstance(self._values, bytes) else self._values


def _is_list(value: Any) -> bool:
    is_numpy_array = getattr(value, "ndim", None) == 1
    return is_numpy_array or (isinstance(value, list | tuple) and not isinstance(value, JsonObject))


def _get_first_element(values: Any) -> Any:
    """Return the first value that is not missing, looking one level into lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray) or getattr(values, "dtype", "O") != "O":
        return None
    for value in values:
        for element in value if _is_list(value) else [value]:
            if element is not None and not (isinstance(element, float) and element != element):
                return element
    return None


def _extract_value(value: Any, keys: Sequence[str]) -> Any:
    if not keys:
        return value
    if _is_list(value):
        return [_extract_value(element, keys) for element in value]
    if not is_object(value):
        return None
    matches = [child for key, child in value.items() if str(key) == keys[0]]
    # A duplicate key is ambiguous, so its value is None.
    return _extract_value(matches[0], keys[1:]) if len(matches) == 1 else None


def _to_dicts(value: Any) -> Any:
    """Return `value` with each JsonObject converted to a dict, and NaN to None."""
    if isinstance(value, JsonObject):
        return {key: _to_dicts(child) for key, child in value}
    if isinstance(value, float) and value != value:  # pandas marks a missing value with NaN.
        return None
    return [_to_dicts(element) for element in value] if isinstance(value, list) else value
