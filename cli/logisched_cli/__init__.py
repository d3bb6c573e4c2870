"""The logisched command."""
