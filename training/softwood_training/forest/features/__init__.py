"""The features that a forest trains on."""
