"""Turning a pretrained model, named or in a folder, into the encoder that a bundle carries."""
