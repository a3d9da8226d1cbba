"""One module for each thing that a user asks for, shared by the command line and the Python API."""
