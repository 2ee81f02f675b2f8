"""A warm process makes a script's opening imports once, and later runs are forks of it. Only Linux has one."""
