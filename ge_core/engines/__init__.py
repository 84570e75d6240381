"""Engines turn nodes into tasks."""
