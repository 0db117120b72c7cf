"""What a row holds: stored columns, and what maps and mixtures make of them."""
