"""From a scan to its mask: transforms, the inferer and checks of the result."""
