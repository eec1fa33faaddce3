"""Fuse a fast, coarse camera and a sharp, slow one into fast, sharp video."""
