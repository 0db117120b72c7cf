# Raw text to packed rows of GPT-2 tokens. See docs/pretraining.md.
source: samples/pretraining/*.jsonl
steps:
  - filter: length(text) > 80
  # Before the split, so that no copy of a validation document stays in train.
  - dedup: {column: text, method: near}
  - split: {validation: 0.1, by: text}
  - tokenize: {tokenizer: openai-community/gpt2}
  # The samples are short; GPT-2 takes rows of up to 1024 tokens.
  - pack: {length: 128}
output: cache/pretraining
