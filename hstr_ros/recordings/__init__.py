"""Bags, videos and folders as camera streams, and simulated rigs."""
