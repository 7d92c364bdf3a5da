"""Candidates from several channels, merged and ranked."""
