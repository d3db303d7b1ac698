"""Controllers, each of which watches some objects and acts on what it sees."""
