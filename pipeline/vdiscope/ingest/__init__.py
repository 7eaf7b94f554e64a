"""Import, and the file formats that the collector does not read itself."""
