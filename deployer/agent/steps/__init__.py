"""The steps that sequence.py puts in order."""
