"""`infer_outputs`, and the specs that it takes and gives."""
