"""What the tests share: a real host, real remotes, and waiting on conditions."""
