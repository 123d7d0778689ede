"""The tensor itself: its types, its storage and views, the tape, and how an op runs."""
