"""Running one function over many tasks, on local processes or on a Dask cluster."""
