"""Which experiment comes next, and from findings to a verdict. Plain data in and out."""
