"""Indexes of volumes, their claims and the pods that use them."""
