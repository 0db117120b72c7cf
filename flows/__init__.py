"""The Prefect flow, its local server and its deployments."""
