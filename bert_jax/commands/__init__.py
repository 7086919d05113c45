"""The commands that compose runs and models: each is one public function."""
