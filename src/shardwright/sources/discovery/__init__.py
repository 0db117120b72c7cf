"""Find the files that a job's paths name, without opening them."""
