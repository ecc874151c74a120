"""Deciding what is stale. Imports stay light, since every run starts here."""
