"""Running the pretrained text or photo encoder that a bundle carries."""
