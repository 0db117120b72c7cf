"""Arrow types as text: exact for storage, and short for people."""

import base64
from functools import lru_cache

import pyarrow as pa

_SHORT = {"double": "float64", "float": "float32", "halffloat": "float16", "extension<arrow.json>": "json"}


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


@lru_cache(maxsize=64)
def decode_schema(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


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
