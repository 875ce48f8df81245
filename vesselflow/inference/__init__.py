"""Segmenting images with trained weights."""
