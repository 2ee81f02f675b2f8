"""Run the work of a GPU graph afresh, in place of replaying it."""
