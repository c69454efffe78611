"""Why a model answered as it did: attributions, paths, reasons and counterfactuals."""
