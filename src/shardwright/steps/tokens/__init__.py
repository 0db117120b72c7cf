"""From text or conversations to rows of token ids."""
