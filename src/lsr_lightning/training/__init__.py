"""Starts and resumes runs under a Lightning Trainer."""
