"""The map of demo.yaml."""


def clean(batch: dict[str, list[str]]) -> dict[str, list[str]]:
    return {"text": [" ".join(text.replace("<br>", " ").split()) for text in batch["text"]]}
