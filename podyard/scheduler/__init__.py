"""The scheduler decides where pods go. It does no I/O and reads no clock."""
