"""The phases of one attempt, which job types compose."""
