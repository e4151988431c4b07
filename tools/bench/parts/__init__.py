"""The parts of the comparison. Each measures something and adds it to the findings."""
