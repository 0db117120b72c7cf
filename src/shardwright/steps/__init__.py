"""What happens to rows between reading and writing. `base` says what a step is."""
