"""Arrow types as text: exact for storage, and short for people."""

import base64
from functools import lru_cache

import pyarrow as pa

_EXTENSION = b"ARROW:extension:name"
_ARROWS_OWN = (b"arrow.json", b"arrow.uuid")
_SHORT = {"double": "float64", "float": "float32", "halffloat": "float16", "extension<arrow.json>": "json"}


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


@lru_cache(maxsize=64)
def decode_schema(text: str) -> pa.Schema:
    """Undoes `encode_schema`. Extension types other than Arrow's own come out as their storage types.

    Building one would call whichever library has registered its name, and some unpickle there.
    """
    raw = base64.b64decode(text)
    inert = pa.ipc.read_schema(pa.py_buffer(raw.replace(_EXTENSION, _EXTENSION.upper())))
    return pa.ipc.read_schema(pa.py_buffer(raw)) if all(map(_is_arrows_own, inert)) else inert


def _is_arrows_own(field: pa.Field) -> bool:
    arrow = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    foreign = (field.metadata or {}).get(_EXTENSION.upper(), _ARROWS_OWN[0]) not in _ARROWS_OWN
    return not foreign and all(_is_arrows_own(arrow.field(index)) for index in range(arrow.num_fields))


def type_name(arrow: pa.DataType) -> str:
    """A type as a job file spells it: `float64`, `list<int32>`, `json`."""
    if pa.types.is_list(arrow):
        return f"list<{type_name(arrow.value_type)}>"
    if pa.types.is_fixed_size_list(arrow):
        return f"list<{type_name(arrow.value_type)}, {arrow.list_size}>"
    if pa.types.is_struct(arrow):
        return f"struct<{', '.join(f'{field.name}: {type_name(field.type)}' for field in arrow)}>"
    return _SHORT.get(str(arrow), str(arrow))


def column_types(schema: pa.Schema) -> dict[str, str]:
    return {field.name: type_name(field.type) for field in schema}
