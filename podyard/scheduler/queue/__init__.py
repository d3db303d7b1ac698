"""The scheduling queue, which says what is tried next and parks what cannot be placed."""
