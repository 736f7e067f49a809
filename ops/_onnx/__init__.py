"""Export to ONNX: a captured graph, one rule for each kind of operator. It loads on first use."""
