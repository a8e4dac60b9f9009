"""The checks behind `./run lint`."""
