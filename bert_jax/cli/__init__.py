"""The command line: each command parses, imports lazily and calls one public function."""
