"""Headless coding agents: how each is started, followed and guarded."""
