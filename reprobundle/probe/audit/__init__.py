"""Judge one operator call at a time against float64, on the inputs that it really had."""
