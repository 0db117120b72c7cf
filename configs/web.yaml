# From a crawl and some books to a token budget. See docs/web.md.
sources:
  web:
    paths: samples/web/crawl/*.warc.gz
    steps:
      - extract: {}
      - language: {keep: [en]}
      - quality: fineweb
  books:
    # For a dataset on the Hub, write `hub: owner/name` in place of paths.
    paths: samples/web/books/*.jsonl
    steps:
      - rename_columns: {content: text}
steps:
  - redact: [email, ip]
  - dedup: {method: near}
  - decontaminate: {against: samples/web/evals/test.jsonl, columns: [question]}
  - tokenize: {tokenizer: openai-community/gpt2}
  # The samples are small. Real budgets look like {web: 8B, books: 2B}, and real rows hold 1024 tokens.
  - mix: {tokens: {web: 600, books: 400}}
  - pack: {length: 128}
output: cache/web
