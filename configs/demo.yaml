# What `make demo` runs: clean some made-up reviews, drop the copies, and hold out a test split.
source: samples/demo/*.jsonl
steps:
  - filter: length(text) > 10
  - map: {fn: demo_steps.py:clean, batched: true}
  - add: {positive: stars >= 3}
  - dedup: {column: text}
  - split: {test: 0.2, by: id}
schema:
  columns:
    id: {unique: true}
    stars: {dtype: int64, checks: {in_range: {min_value: 1, max_value: 5}}}
output: cache/demo
schedule: "0 3 * * *"
