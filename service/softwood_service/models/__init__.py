"""The models being served: finding, loading and calling them."""
