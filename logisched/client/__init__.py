"""Submitting, watching and finding jobs, written once above the backends."""
