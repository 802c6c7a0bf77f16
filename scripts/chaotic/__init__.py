"""Mixed jobs under random faults, and a checker that shares no code with the executor."""
