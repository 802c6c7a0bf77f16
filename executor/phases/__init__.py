"""This package holds the phases that job types compose."""
