"""One HTML file that describes a profile and works offline."""
