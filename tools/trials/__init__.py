"""The trials of tools/cluster."""
