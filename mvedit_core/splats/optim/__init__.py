"""The parts of training and fine-tuning."""
