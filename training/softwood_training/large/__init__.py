"""Training on more rows than memory holds, and on several processes' files."""
