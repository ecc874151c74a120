"""Published profiles: manifest, publishing, verifying and loading."""
