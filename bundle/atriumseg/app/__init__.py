"""The command line, the Python call and the demo: arguments in, config overrides out."""
