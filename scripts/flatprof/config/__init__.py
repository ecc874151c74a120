"""The user's config: loading and validation."""
