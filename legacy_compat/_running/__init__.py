"""Giving the stand-in torch's name: in a block, or in a whole program."""
