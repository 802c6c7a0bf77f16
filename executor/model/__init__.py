"""Jobs, evidence, error kinds and the lifecycle: pure data and rules, with no I/O."""
