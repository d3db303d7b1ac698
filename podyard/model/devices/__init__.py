"""The objects of dynamic resource allocation (DRA), and what a pod asks of them."""
