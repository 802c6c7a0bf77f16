"""This package holds jobs, evidence, error kinds and the lifecycle: data and rules, with no I/O."""
