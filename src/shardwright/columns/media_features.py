"""The columns that Hugging Face's `datasets` decodes as images, audio, video or PDF."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

from shardwright.columns.labels import LabelNames, is_list, of_integer_columns, stored_features

# For each column, its feature as `datasets` writes it in JSON. In a list, that of its items.
MediaFeatures = dict[str, dict[str, Any]]
_KINDS = ("Image", "Audio", "Video", "Pdf")


def media_features(schema: pa.Schema) -> MediaFeatures:
    found = {name: item for name, item in stored_features(schema).items() if item.get("_type") in _KINDS}
    return of_media_columns(found, schema)


def of_media_columns(features: MediaFeatures, schema: pa.Schema) -> MediaFeatures:
    """Those whose column is in `schema`, and holds `{bytes, path}` or lists of them."""
    kept = {}
    for field in schema:
        item = field.type.value_type if is_list(field.type) else field.type
        if field.name in features and pa.types.is_struct(item) and sorted(item.names) == ["bytes", "path"]:
            kept[field.name] = features[field.name]
    return kept


def with_features(schema: pa.Schema, names: LabelNames, media: MediaFeatures) -> pa.Schema:
    """With the metadata from which `datasets` and `stored_features` read them."""
    items = of_media_columns(media, schema)
    for column, own in of_integer_columns(names, schema).items():
        items[column] = {"names": own, "_type": "ClassLabel"}
    features = {
        column: {"feature": item, "_type": "Sequence"} if is_list(schema.field(column).type) else item
        for column, item in items.items()
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return schema.with_metadata(metadata) if features else schema
