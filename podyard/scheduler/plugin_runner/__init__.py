"""The only code that calls users' plug-ins."""
