"""This package holds what every attempt has: its record, its log, its programs and its one exit."""
