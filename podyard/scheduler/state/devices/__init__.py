"""The devices that drivers publish, who holds them, and the search for those of a claim."""
