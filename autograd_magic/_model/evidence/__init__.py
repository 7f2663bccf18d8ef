"""What probes record and rules read: bounded plain data, with no tensor and no verdict."""
