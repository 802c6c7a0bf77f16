"""The program that makes and drops jobs' databases. It alone reads the admin URL."""
