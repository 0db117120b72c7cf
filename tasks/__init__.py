"""Runs tasks on Dask workers, each in a supervised child process."""
