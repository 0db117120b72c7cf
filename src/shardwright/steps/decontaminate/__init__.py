"""`decontaminate`: drop the rows that quote an evaluation set."""
