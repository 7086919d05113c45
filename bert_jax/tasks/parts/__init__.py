"""The parts that fine-tuning tasks are made of, with defaults that suit one label for each text or pair."""
