"""The service that runs a workflow whenever its schedule is due."""
