"""Kinds of benchmark. Every module here is one.

A suite defines `workloads()`, which names what it can run, and `run(names, options)`, which returns
a Report.
"""
