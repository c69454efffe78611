"""softwood's own routes: rows in, predictions and explanations out."""
