"""This package launches a job's worker and judges how it ended."""
