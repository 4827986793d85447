"""What a user passes: rows as one Batch, and the schema by which a model reads them."""
