"""Pickled modules: which class each is, what it meant when saved, and how it is rebuilt."""
