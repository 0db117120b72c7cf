# Conversations to packed rows, with a mask over what the assistant says. See docs/chat.md.
source:
  paths: samples/chat/*.jsonl
  # Keeps the key order and the numbers of tool calls as written.
  types: {messages: json}
steps:
  - split: {validation: 0.2, by: id}
  - chat: {tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, max_length: 512}
  # best_fit never cuts a conversation that fits a row.
  - pack: {length: 512, method: best_fit}
output: cache/chat
