"""Where a probe runs: on the host, in a virtual environment, or in a container."""
