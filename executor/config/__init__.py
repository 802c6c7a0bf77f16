"""This package reads and validates what users write: settings, policies and jobs."""
