"""What Redis keeps of the past: outcomes, notices and the monitor's checkpoint."""
