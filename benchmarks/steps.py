"""The user's function in the map job, for shardwright and for `datasets`."""


def clean(batch: dict[str, list[str]]) -> dict[str, list[str] | list[int]]:
    texts = batch["text"]
    return {"text": [text.strip() for text in texts], "len": [len(text) for text in texts]}
