"""What users write: host settings, a repository's policy and job files."""
