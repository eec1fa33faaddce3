"""The Fuser, and what it knows about the two cameras."""
