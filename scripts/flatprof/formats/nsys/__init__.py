"""Nsight Systems captures and `nsys stats` output, and the XLA PGLE profiles made from them."""
