"""What must stay together: stated groupings, those that evidence supports, and runs of the images' order."""
